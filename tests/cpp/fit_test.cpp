// What only C++ has of fit() and datasets: readers of your own, and the default call of a model.
#include <atomic>

#include "checks.hpp"

namespace plait::checks {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

using Fit = OnCpu;

Tensor as_column(Dataset::Indices indices) {
  return tensor(indices, {std::ssize(indices), 1}, {.dtype = DType::float32});
}

TEST_F(Fit, TrainsAModelOfTwoInputsOnAReader) {
  const Dataset line(8, [](Dataset::Indices indices, std::optional<std::uint64_t>) -> Tensors {
    const Tensor x = as_column(indices) / 4;
    return {x, ones_like(x), 3 * (x - 1)};
  });
  const Tensor slope = parameter(zeros(1));
  Model model =
      trace([&](const Tensors& in) -> Tensors { return {slope * (in[0] - in[1]), in[0]}; },
            {zeros({4, 1}), zeros({4, 1})});
  const auto loss = [](const Tensor& y, const Tensor& target) { return mse_loss(y, target); };
  const History history =
      fit(model, optim::SGD({slope}, {.lr = 0.5}), line,
          {.loss = loss, .epochs = 20, .batch_size = 4, .validation = line, .progress = false});
  EXPECT_NEAR(slope.item<double>(), 3, 1e-4);
  EXPECT_EQ(history.epochs(), 20);
  EXPECT_LT(history["val_loss"].back(), 1e-8);

  nn::Linear layer(1, 1);
  EXPECT_THAT([&] { evaluate(layer, line); }, ThrowsMessage<Error>(HasSubstr("give `forward`")));
}

TEST_F(Fit, AFormulaChainsWithAnotherScheduleAndARateThatIsSet) {
  const optim::SGD sgd({parameter(zeros(1))}, {.lr = 8});
  const optim::LRScheduler warm_up(
      sgd, [](const Tensor& first, const Tensor& count) { return first * minimum(count / 4, 1); });
  const optim::ExponentialLR decay(sgd, 0.5);
  std::vector<double> rates;
  for (int step = 0; step < 6; ++step) {
    if (step == 3) sgd.set_lr(3);
    rates.push_back(sgd.lr());
    warm_up.step();
    decay.step();
  }
  EXPECT_THAT(rates, ElementsAre(0, 1, 1, 3, 2, 1));
}

/// y = w · x, with a penalty of w² / 2 and no negative weights.
struct Regularized : nn::Module {
  Regularized() {
    w.node().cell->regularizer = [](const Tensor& value) { return sum(square(value)) / 2; };
    w.node().cell->constraint = [](const Tensor& value) { return maximum(value, 0); };
  }
  [[nodiscard]] Tensor forward(const Tensor& x) const override { return sum(w * x, -1); }

  Tensor w = register_parameter("w", tensor({2.0F, 1.0F}));
  /// The gradient of its output and its penalty together is [3, 4].
  Tensor x = tensor({1.0F, 3.0F}, {1, 2});
};

TEST_F(Fit, AStepAddsTheRegularizerOnceAndEndsWithTheConstraint) {
  for (const bool compiles : {false, true}) {
    const Regularized net;
    const optim::SGD sgd(net.parameters(), {.lr = 0.5});
    const optim::GradScaler scaler({.init_scale = 4});
    Function step = [&](const Tensors& x) -> Tensors {
      sgd.zero_grad();
      for (int half = 0; half < 2; ++half) scaler.scale(net(x[0]) / 2).backward();
      scaler.step(sgd);
      scaler.update();
      return {};
    };
    if (compiles) step = compile(step);
    step({net.x});
    EXPECT_THAT(net.w.to_vector<float>(), ElementsAre(0.5, 0));
    net.w.assign(tensor({-1.0F, 1.0F}));
    step({net.x / 0});
    EXPECT_THAT(net.w.to_vector<float>(), ElementsAre(-1, 1));
  }
}

TEST_F(Fit, AGraphAppliesRegularizersAndConstraints) {
  const Regularized net;
  const Tensor x = placeholder(DType::float32, Shape{1, 2});
  const Tensor train = optim::SGD(net.parameters(), {.lr = 0.5}).minimize(net(x));
  Session().run({train}, {{x, net.x}});
  EXPECT_THAT(net.w.to_vector<float>(), ElementsAre(0.5, 0));
}

TEST_F(Fit, ReportsAndClipsTheLossWithItsRegularizers) {
  Regularized net;
  const Dataset data({net.x, zeros(1)});
  const auto loss = [](const Tensor& y, const Tensor& /*target*/) { return mean(y); };
  EXPECT_EQ(evaluate(net, data, {.loss = loss}).at("loss"), 5 + 2.5);
  const History history = fit(net, optim::SGD(net.parameters(), {.lr = 2}), data,
                              {.loss = loss, .max_grad_norm = 1, .progress = false});
  EXPECT_THAT(history["loss"], ElementsAre(5 + 2.5));
  expect_close(net.w, tensor({0.8F, 0.0F}));
}

TEST_F(Fit, ALoaderReadsOnlyAFewBatchesAheadAndThrowsInOrder) {
  std::atomic<int> reads = 0;
  const Dataset faulty(100, [&](Dataset::Indices indices, std::optional<std::uint64_t>) -> Tensors {
    ++reads;
    if (indices[0] == 2) throw std::runtime_error("no example 2");
    return {as_column(indices)};
  });
  std::vector<int> seen;
  const auto epoch = [&] {
    for (const Tensors& batch : DataLoader(faulty, {.batch_size = 1, .shuffle = false}))
      seen.push_back(batch[0].item<int>());
  };
  EXPECT_THAT(epoch, ThrowsMessage<std::runtime_error>("no example 2"));
  EXPECT_THAT(seen, ElementsAre(0, 1));
  EXPECT_EQ(reads, 3 + DataLoaderOptions().prefetch);
}

}  // namespace
}  // namespace plait::checks
