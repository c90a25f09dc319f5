// Written-out patterns must become single ops, near misses must not, and no answer may change.
#include <limits>
#include <numbers>

#include "checks.hpp"

namespace plait::checks {
namespace {

using Raise = OnCpu;
using testing::Contains;
using testing::ElementsAre;
using testing::Not;
using Unary = Tensor (*)(const Tensor&);

constexpr double root2 = std::numbers::sqrt2;
constexpr double tanh_slope = 0.7978845608;
constexpr float infinity = std::numeric_limits<float>::infinity();

TEST_F(Raise, ActivationsHoweverTheyAreSpelled) {
  const std::vector<std::pair<const char*, Unary>> spellings{
      {"silu", [](const Tensor& x) { return sigmoid(x) * x; }},
      {"gelu", [](const Tensor& x) { return x * (erf(x / root2) + 1) * 0.5; }},
      {"gelu", [](const Tensor& x) { return x * 0.5 * (1 + erf(x * (1 / root2))); }},
      {"gelu", [](const Tensor& x) { return x * (0.5 * (1 + erf(x / root2))); }},
      {"gelu", [](const Tensor& x) { return x * (0.5 + 0.5 * erf(x / root2)); }},
      {"gelu_tanh",
       [](const Tensor& x) {
         return 0.5 * x * (1 + tanh(tanh_slope * (x + 0.044715 * pow(x, 3))));
       }},
      {"gelu_tanh",
       [](const Tensor& x) {
         return 0.5 * x * (1 + tanh(x * tanh_slope * (1 + 0.044715 * x * x)));
       }},
      {"hardswish", [](const Tensor& x) { return x * clip(x + 3, 0, 6) / 6; }},
      {"hardswish", [](const Tensor& x) { return x * hardsigmoid(x); }},
  };
  for (const auto& [name, spelling] : spellings)
    EXPECT_THAT(check_compiled(of<1>(spelling), {normal({100}) * 3}), ElementsAre(name));
}

TEST_F(Raise, NoActivationThatOnlyLooksAlike) {
  const std::vector<Unary> near_misses{
      [](const Tensor& x) { return x * sigmoid(1.702 * x); },
      [](const Tensor& x) { return x * (erf(x / 1.414) + 1) * 0.5; },
      [](const Tensor& x) { return x * (erf(x / root2) + 1); },
      [](const Tensor& x) { return x * clip(x + 3, 0, 5) / 6; },
  };
  for (const Unary miss : near_misses)
    EXPECT_THAT(check_compiled(of<1>(miss), {normal({100}) * 3}),
                ElementsAre(testing::HasSubstr("multiply")));
}

Tensor written_norm(const Tensor& x, const Ints& axes, double eps) {
  const Tensor centred = x - mean(x, axes, keepdims);
  return centred / sqrt(mean(pow(centred, 2), axes, keepdims) + eps);
}

TEST_F(Raise, LayerNormWithItsWeights) {
  const auto norm = [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return weight * written_norm(x, {1, 2}, 0.1) + bias;
  };
  EXPECT_THAT(
      check_compiled(of<3>(norm), {normal({3, 4, 20}), normal({4, 20}), normal({1, 4, 20})}),
      ElementsAre("layer_norm"));
  // A weight for each row is not the op's.
  EXPECT_THAT(check_compiled(of<3>(norm), {normal({3, 4, 20}), normal({3, 1, 1}), normal({20})}),
              ElementsAre("layer_norm", "multiply+add"));
  EXPECT_THAT(check_compiled(of<1>([](const Tensor& x) { return written_norm(x, 1, 0.1); }),
                             {normal({3, 4, 20})}),
              Not(Contains("layer_norm")));
}

TEST_F(Raise, RmsNormInItsUsualSpellings) {
  using Spelling = Tensor (*)(const Tensor& x, const Tensor& spread);
  const std::vector<Spelling> spellings{
      [](const Tensor& x, const Tensor& spread) { return x * rsqrt(spread); },
      [](const Tensor& x, const Tensor& spread) { return x / sqrt(spread); },
      [](const Tensor& x, const Tensor& spread) { return (1 / sqrt(spread)) * x; },
  };
  for (const Spelling spelling : spellings) {
    const auto norm = [spelling](int axis) {
      return of<2>([=](const Tensor& x, const Tensor& weight) {
        return weight * spelling(x, mean(pow(x, 2), axis, keepdims) + 1e-6);
      });
    };
    EXPECT_THAT(check_compiled(norm(-1), {normal({3, 4, 20}), normal({20})}),
                ElementsAre("rms_norm"));
    EXPECT_THAT(check_compiled(norm(1), {normal({3, 4, 20}), normal({20})}),
                Not(Contains("rms_norm")));
  }
  // Without its axis, the mean broadcasts along the rows instead.
  const auto crossed = [](const Tensor& x) { return x * rsqrt(mean(square(x), -1)); };
  EXPECT_THAT(check_compiled(of<1>(crossed), {normal({5, 5})}), Not(Contains("rms_norm")));
}

TEST_F(Raise, LayerNormOfHalvesThatWouldOverflow) {
  const Tensor x = tensor({-300.0F, 300.0F}).astype(DType::float16);
  const Tensor y = compile(of<1>([](const Tensor& in) { return written_norm(in, -1, 0); }))({x})[0];
  EXPECT_THAT(y.to_vector<float>(), ElementsAre(-1, 1));
}

TEST_F(Raise, AttentionWithWhatItDoesForMaskedRows) {
  using Weights = Tensor (*)(const Tensor& scores, const Tensor& keep);
  const std::vector<Weights> spellings{
      [](const Tensor& scores, const Tensor&) { return softmax(scores / 4); },
      [](const Tensor& scores, const Tensor& keep) {
        return softmax(where(keep, scores * 100, -1e9));
      },
      [](const Tensor& scores, const Tensor& keep) {
        return softmax(where(logical_not(keep), -infinity, scores) * 0.5);
      },
      [](const Tensor& scores, const Tensor& keep) {
        return softmax(where(keep, 0, std::numeric_limits<float>::lowest()) + scores);
      },
      [](const Tensor& scores, const Tensor& keep) {
        const Tensor weights = softmax(scores + where(keep, 0, -infinity));
        return where(isnan(weights), 0, weights);
      },
  };
  const Tensor keep = logical_and(normal({6, 9}) > 0, reshape(arange(6), {6, 1}) > 0);
  for (const Weights weigh : spellings) {
    const auto attend = [&](const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask) {
      return matmul(weigh(matmul(q * 0.5, matrix_transpose(k)), mask), v);
    };
    const Names launches = check_compiled(
        of<4>(attend), {normal({2, 6, 8}), normal({2, 9, 8}), normal({2, 9, 5}), keep}, 1e-4);
    EXPECT_THAT(launches, Contains("attention"));
    EXPECT_THAT(launches, Not(Contains("softmax")));
  }
}

TEST_F(Raise, NothingThroughAStoppedGradient) {
  const auto function = [](const Tensor& x) {
    const Tensor gate = [&] {
      const NoGrad no_grad;
      return sigmoid(x);
    }();
    return x * gate;
  };
  const Tensor x = parameter(normal({5}));
  const Model model = trace(of<1>(function), {x});
  expect_close(grad({sum(model(x))}, {x})[0], sigmoid(x));
}

}  // namespace
}  // namespace plait::checks
