// A Model's modes, caches and gradients. Its graph comes from trace(), so no file is needed.
#include <algorithm>
#include <filesystem>
#include <limits>
#include <thread>

#include "checks.hpp"

namespace plait::checks {
namespace {

using testing::ElementsAre;

class Models : public OnCpu {
 protected:
  Tensor weight = parameter(normal({20, 30}));
  Function layer = of<1>([this](const Tensor& x) { return tanh(matmul(x, weight)); });
  Model model = trace(layer, {normal({2, 20})}, {.dynamic = {{"input", {0}}}});
};

TEST_F(Models, ServeThreadsWithShapesOfTheirOwn) {
  const auto call_often = [&](const Tensors& inputs) {
    for (const Tensor& x : inputs) expect_close(model(x), layer({x})[0]);
  };
  // More shapes than the cache holds.
  Tensors inputs;
  for (int i = 0; i < 300; ++i) inputs.push_back(normal({between(0, 200), 20}));
  std::vector<std::jthread> callers;
  for (int i = 0; i < 8; ++i) {
    callers.emplace_back(call_often, inputs);
    // Each pair meets its shapes at about the same time.
    if (i % 2 == 1) std::ranges::rotate(inputs, inputs.begin() + 70);
  }
}

TEST(ImportedNetworks, ServeThreadsThatAllMakeTheFirstCall) {
  const DeviceScope on_cpu{Device()};
  const NoGrad inference;
  nn::ResNet network(18, {.num_classes = 5});
  network.eval();
  const Tensor x = randn({1, 3, 32, 32});
  const Tensor expected = network(x);
  const std::string path = testing::TempDir() + "threads.onnx";
  trace(network, x).save(path);
  const Model model = load(path);
  std::filesystem::remove(path);

  std::vector<std::jthread> callers(8);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int call = 0; call < 3; ++call) expect_close(model(x), expected, 1e-4);
    });
  }
}

TEST_F(Models, FollowTheirWeights) {
  const Tensor x = normal({3, 20});
  const Tensor before = model(x);
  const Tensor expected_gradient = grad({sum(layer({x})[0])}, {weight})[0];
  weight.assign(weight * 0.1);
  expect_close(model(x), layer({x})[0]);
  // The earlier result is differentiated at the weights that made it.
  expect_close(grad({sum(before)}, {weight})[0], expected_gradient);
  weight.set_requires_grad(false);
  EXPECT_FALSE(model(x).requires_grad());
}

TEST_F(Models, PassGradientsInBothModesAndInACompiledStep) {
  const Tensor x = parameter(normal({3, 20}));
  const Tensors expected = grad({sum(layer({x})[0])}, {x, weight});
  const Function gradients = [&](const Tensors&) { return grad({sum(model(x))}, {x, weight}); };
  for (const bool training : {false, true}) {
    model.train(training);
    for (const Tensors& found : {gradients({}), compile(gradients)({})}) {
      expect_close(found[0], expected[0]);
      expect_close(found[1], expected[1]);
    }
  }
}

TEST_F(Models, TrackStatisticsOnlyInTraining) {
  const nn::BatchNorm2d norm(3);
  Model traced = trace(norm, normal({4, 3, 5, 5}));
  const Tensor x = normal({4, 3, 5, 5}) + 2;
  expect_close(traced(x), x, 1e-4);
  expect_close(norm.state_dict().at("running_mean"), zeros(3));
  traced.train();
  EXPECT_NEAR(mean(traced(x)).item<float>(), 0, 1e-5);
  expect_close(norm.state_dict().at("running_mean"), mean(x, {0, 2, 3}) * 0.1);
  EXPECT_EQ(norm.num_batches_tracked.item<int>(), 1);
}

TEST(Layers, ShareChangedOptionsWithTheirCopiesAndCompiledFunctions) {
  nn::Dropout dropout(1);
  const nn::Sequential net(dropout);
  const auto step = compile([&](const Tensors& inputs) { return Tensors{net(inputs[0])}; });
  expect_close(step({ones(3)})[0], zeros(3));
  dropout.set_options({.p = 0});
  expect_close(step({ones(3)})[0], ones(3));
  EXPECT_THAT([&] { dropout.set_options({.p = 2}); }, fails_with("p must be from 0 to 1"));
  EXPECT_THAT([] { nn::Conv2d(2, 2, 1).set_options({.groups = 2}); }, fails_with("groups cannot"));
}

TEST_F(Models, KeyOnAnInputThatDecidesAShape) {
  const Model reshaper =
      trace(of<2>([](const Tensor& x, const Tensor& shape) { return reshape(x, shape) + 1; }),
            {zeros(6), tensor({2, 3})});
  EXPECT_THAT(reshaper.call({zeros(6), tensor({2, 3})})[0].shape(), ElementsAre(2, 3));
  EXPECT_THAT(reshaper.call({zeros(6), tensor({-1, 2})})[0].shape(), ElementsAre(3, 2));
}

TEST_F(Models, KeepMasksFiniteInHalfPrecision) {
  const auto weights = [](const Tensor& x, const Tensor& keep) {
    return softmax(x + (1 - keep) * std::numeric_limits<float>::lowest());
  };
  const Model half =
      trace(of<2>(weights), {zeros({2, 2}), zeros({2, 2})}, {.dtype = DType::float16});
  const Tensor y = half.call({zeros({2, 2}), tensor({1.0F, 0.0F, 0.0F, 0.0F}, {2, 2})})[0];
  EXPECT_EQ(y.dtype(), DType::float32);
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(1, 0, 0.5, 0.5));
}

TEST_F(Models, NameTheFirstLayerThatIsOff) {
  EXPECT_FALSE(model.check({normal({5, 20})}).first_mismatch);
  const auto lossy = [](const Tensor& x) {
    return softmax(softmax(matmul(x, matrix_transpose(x))) * 3);
  };
  const CheckReport report = trace(of<1>(lossy), {zeros({4, 9})}, {.dtype = DType::bfloat16})
                                 .check({normal({4, 9})}, 1e-5);
  EXPECT_GT(report.error, 1e-5);
  EXPECT_TRUE(report.first_mismatch);
}

TEST_F(Models, SayWhatIsWrongWithAnInput) {
  EXPECT_THAT([&] { model(zeros({2, 21})); },
              fails_with("\"input\" must have the shape [?, 20], but has [2, 21]"));
  EXPECT_THAT([&] { model(zeros({2, 20}, {.dtype = DType::float64})); },
              fails_with("must be float32, but is float64"));
  EXPECT_THAT([&] { return model.run({{"x", zeros({2, 20})}}); },
              fails_with("no input \"x\"; its inputs are \"input\""));
  EXPECT_THAT([&] { return model.call({}); },
              fails_with("takes 1 input (\"input\"), but was given 0"));
  EXPECT_THAT([&] { model.warmup(); }, fails_with("\"input\" needs a shape"));
}

}  // namespace
}  // namespace plait::checks
