// The scalar table: activation functions.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/scalar_row.hpp"

namespace plait {
namespace {

constexpr double inv_sqrt2 = 1 / std::numbers::sqrt2;
/// GELU's tanh form is x · sigmoid(gelu_slope · (x + gelu_cubic · x³)).
constexpr double gelu_slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = 0.044715;

double logistic(double a) { return 1 / (1 + std::exp(-a)); }

/// (y, dy). Written with where(), its mask would be kept from the forward pass, which costs more
/// than reading y again.
const Op relu_gradient_op = real_row(
    "relu_gradient", [](double a, double b) { return a <= 0 ? 0 : b; },
    "pick({a} <= {t}(0), {t}(0), {b})",
    [](const Call& call, const Tensor& dy, std::size_t i) {
      return i == 1 ? apply(*call.output().node().op, {call.input(0), dy}) : Tensor();
    });

const Op softplus_op = real_row(
    "softplus", [](double a) { return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a))); },
    "pick({a} > {t}(0), {a}, {t}(0)) + log1p(exp(-fabs({a})))",
    [](const Call& call, const Tensor& dy, std::size_t) { return dy * sigmoid(call.input(0)); });

}  // namespace

const Op hardsigmoid_op{
    .name = "hardsigmoid",
    .shape = same_as_input,
    .decompose = [](const Call& call) { return clip(call.input(0) + 3, 0, 6) / 6; },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {where(abs(call.input(0)) < 3, dy / 6, 0)};
    },
};

const Op relu_op = ordered_row(
    "relu", []<class T>(T a) { return std::max(a, T{}); }, "pick({a} < {t}(0), {t}(0), {a})",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return apply(relu_gradient_op, {call.output(), dy});
    });

const Op sigmoid_op = real_row(
    "sigmoid", [](double a) { return logistic(a); }, "{t}(1) / ({t}(1) + exp(-{a}))",
    [](const Call& call, const Tensor& dy, std::size_t) {
      return dy * call.output() * (1 - call.output());
    });

const Op silu_op = real_row(
    "silu", [](double a) { return a * logistic(a); }, "{a} / ({t}(1) + exp(-{a}))",
    [](const Call& call, const Tensor& dy, std::size_t) {
      const Tensor gate = sigmoid(call.input(0));
      return dy * (gate + call.output() * (1 - gate));
    });

const Op gelu_op = real_row(
    "gelu", [](double a) { return 0.5 * a * std::erfc(-a * inv_sqrt2); },
    "{t}(0.5) * {a} * ({t}(1) + erf({a} * {t}(0.70710678118654752)))",
    [](const Call& call, const Tensor& dy, std::size_t) {
      const Tensor x = widened(call.input(0));
      const Tensor density = exp(square(x) * -0.5) * (inv_sqrt2 * std::numbers::inv_sqrtpi);
      return dy * (0.5 + 0.5 * erf(x * inv_sqrt2) + x * density);
    });

const Op gelu_tanh_op = real_row(
    "gelu_tanh", [](double a) { return a * logistic(gelu_slope * (a + gelu_cubic * a * a * a)); },
    "{a} / ({t}(1) + exp({t}(-1.5957691216057308) * ({a} + {t}(0.044715) * {a} * {a} * {a})))",
    [](const Call& call, const Tensor& dy, std::size_t) {
      const Tensor x = widened(call.input(0));
      const Tensor gate = sigmoid(gelu_slope * x * (1 + gelu_cubic * square(x)));
      return dy * (gate + x * gate * (1 - gate) * gelu_slope * (1 + 3 * gelu_cubic * square(x)));
    });

const Op hardswish_op = real_row(
    "hardswish", [](double a) { return a * std::clamp(a + 3, 0.0, 6.0) / 6; },
    "{a} * pick({a} < {t}(-3), {t}(0), pick({a} > {t}(3), {t}(1), {a} * {t}(1.0 / 6) + {t}(0.5)))",
    [](const Call& call, const Tensor& dy, std::size_t) {
      const Tensor& x = call.input(0);
      return where(x <= -3, 0, where(x < 3, dy * (x / 3 + 0.5), dy));
    });

Tensor relu(const Tensor& x) { return apply(relu_op, {x}); }
Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return where(x > 0, x, x * negative_slope);
}
Tensor sigmoid(const Tensor& x) { return apply(sigmoid_op, {as_real(x)}); }
Tensor silu(const Tensor& x) { return apply(silu_op, {as_real(x)}); }
Tensor softplus(const Tensor& x) { return apply(softplus_op, {as_real(x)}); }
Tensor hardsigmoid(const Tensor& x) { return apply(hardsigmoid_op, {as_real(x)}); }
Tensor hardswish(const Tensor& x) { return apply(hardswish_op, {as_real(x)}); }

Tensor gelu(const Tensor& x, GeluApproximation approximate) {
  return apply(approximate == GeluApproximation::tanh ? gelu_tanh_op : gelu_op, {as_real(x)});
}

}  // namespace plait
