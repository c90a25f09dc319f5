// Activation functions: entries of the scalar table, and composites of other ops.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "ops/eager_fusion.hpp"
#include "ops/elementwise/scalar_row.hpp"
#include "plait/activations.hpp"

namespace plait {
namespace {

constexpr double inv_sqrt2 = 1 / std::numbers::sqrt2;
/// GELU's tanh form is x · sigmoid(gelu_slope · (x + gelu_cubic · x³)).
constexpr double gelu_slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = 0.044715;

double logistic(double a) { return 1 / (1 + std::exp(-a)); }

/// (y, dy). If this were written with where(), the forward pass would save the mask, which costs
/// more than reading y again.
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

Tensor apply_slopes(const Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& weight = call.input(1);
  return where(x > 0, x,
               x * (weight.size() == 1 ? reshape(weight, {}) : per_channel(weight, x.ndim())));
}

/// (x, weight)
const Op prelu_op{
    .name = "prelu",
    .shape =
        [](const Call& call) {
          const std::int64_t channels = call.input(0).ndim() > 1 ? call.shape(0)[1] : 1;
          const std::int64_t slopes = call.input(1).size();
          if (call.input(1).ndim() > 1 || (slopes != 1 && !sizes_fit(slopes, channels))) {
            fail("the weight {} must have one slope, or one for each channel of {}",
                 to_string(call.shape(1)), to_string(call.shape(0)));
          }
          return call.shape(0);
        },
    .expand = fused_expansion<apply_slopes>,
};

Tensor gate_halves(const Call& call) {
  const std::int64_t half = call.output().shape(call.axis());
  const Tensors halves = split(call.input(0), {half, half}, call.axis());
  return halves[0] * sigmoid(halves[1]);
}

/// (x; axis)
const Op glu_op{
    .name = "glu",
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(0);
          std::int64_t& size = shape[call.axis()];
          if (size == unknown_dim) return shape;
          if (size % 2 != 0) fail("axis {} of {} cannot be halved", call.axis(), to_string(shape));
          size /= 2;
          return shape;
        },
    .expand = fused_expansion<gate_halves>,
};

/// Applies a function of x and of some numbers, in one kernel.
template <class Function, class... Numbers>
Tensor activate(const Tensor& x, Function /*function*/, Numbers... numbers) {
  const auto definition = [](const Call& call) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Function{}(call.input(0), call.attr<std::vector<double>>("numbers")[I]...);
    }(std::index_sequence_for<Numbers...>{});
  };
  return fused_map(definition, {x}, {{"numbers", std::vector<double>{numbers...}}});
}

constexpr auto exponential_linear = [](const Tensor& x, double alpha, double width) {
  // An overflow in the branch that is not taken would still put NaN into the gradient.
  const Tensor positive = x > 0;
  return where(positive, x, alpha * expm1(where(positive, 0, x) / width));
};

}  // namespace

/// (x; min, max)
const Op hardtanh_op{
    .name = "hardtanh",
    .shape = same_as_input,
    .decompose =
        [](const Call& call) {
          return clip(call.input(0), call.attr<double>("min"), call.attr<double>("max"));
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const Tensor& x = call.input(0);
      return {
          where(logical_and(x > call.attr<double>("min"), x < call.attr<double>("max")), dy, 0)};
    },
};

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
  return activate(
      x, [](const Tensor& a, double slope) { return where(a > 0, a, a * slope); }, negative_slope);
}
Tensor sigmoid(const Tensor& x) { return apply(sigmoid_op, {as_real(x)}); }
Tensor silu(const Tensor& x) { return apply(silu_op, {as_real(x)}); }
Tensor softplus(const Tensor& x) { return apply(softplus_op, {as_real(x)}); }
Tensor hardsigmoid(const Tensor& x) { return apply(hardsigmoid_op, {as_real(x)}); }
Tensor hardswish(const Tensor& x) { return apply(hardswish_op, {as_real(x)}); }

Tensor gelu(const Tensor& x, GeluApproximation approximate) {
  return apply(approximate == GeluApproximation::tanh ? gelu_tanh_op : gelu_op, {as_real(x)});
}

Tensor hardtanh(const Tensor& x, double min_val, double max_val) {
  if (!(min_val <= max_val))
    fail("hardtanh: the bounds {} and {} are not in order", min_val, max_val);
  return apply(hardtanh_op, {as_real(x)}, {{"min", min_val}, {"max", max_val}});
}
Tensor relu6(const Tensor& x) { return hardtanh(x, 0, 6); }
Tensor prelu(const Tensor& x, const Tensor& weight) {
  return apply(prelu_op, in_common_dtype({x, weight}));
}
Tensor threshold(const Tensor& x, double threshold, double value) {
  return activate(
      x, [](const Tensor& a, double bound, double fill) { return where(a <= bound, fill, a); },
      threshold, value);
}

Tensor elu(const Tensor& x, double alpha) { return activate(x, exponential_linear, alpha, 1.0); }
Tensor celu(const Tensor& x, double alpha) {
  if (alpha == 0) fail("celu: alpha cannot be 0");
  return activate(x, exponential_linear, alpha, alpha);
}
Tensor selu(const Tensor& x) {
  // The constants of Klambauer et al. (2017), which preserve a mean of 0 and a variance of 1.
  constexpr double alpha = 1.6732632423543772;
  constexpr double scale = 1.0507009873554805;
  return activate(x, [](const Tensor& a) { return scale * elu(a, alpha); });
}

Tensor softplus(const Tensor& x, double beta) {
  if (beta == 0) fail("softplus: beta cannot be 0");
  if (beta == 1) return softplus(x);
  return activate(
      x, [](const Tensor& a, double factor) { return softplus(a * factor) / factor; }, beta);
}
Tensor mish(const Tensor& x) {
  return activate(x, [](const Tensor& a) { return a * tanh(softplus(a)); });
}
Tensor logsigmoid(const Tensor& x) {
  return activate(as_real(x), [](const Tensor& a) { return -softplus(-a); });
}
Tensor softsign(const Tensor& x) {
  return activate(x, [](const Tensor& a) { return a / (1 + abs(a)); });
}

Tensor hardshrink(const Tensor& x, double lambd) {
  return activate(
      x, [](const Tensor& a, double bound) { return where(abs(a) <= bound, 0, a); }, lambd);
}
Tensor softshrink(const Tensor& x, double lambd) {
  if (!(lambd >= 0)) fail("softshrink: lambd cannot be {}", lambd);
  return activate(
      x, [](const Tensor& a, double bound) { return a - clip(as_real(a), -bound, bound); }, lambd);
}
Tensor tanhshrink(const Tensor& x) {
  return activate(x, [](const Tensor& a) { return a - tanh(a); });
}

Tensor glu(const Tensor& x, int axis) { return apply(glu_op, {as_real(x)}, {{"axis", axis}}); }

}  // namespace plait
