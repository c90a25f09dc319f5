// Activations of the form x · gate(x), with their constants in any place.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/passes/pattern.hpp"
#include "core/tensor/convert.hpp"
#include "ops/records.hpp"
#include "plait/elementwise.hpp"

namespace plait {
namespace {

/// Coefficients, the lowest power first.
using Cubic = std::array<double, 4>;

/// x · (offset + slope · core(argument(x)))
struct GatedForm {
  const Op* raised;
  const Op* core;
  Cubic argument;
  double offset;
  double slope;
  /// For a core of clip: the upper bound. The lower one is zero.
  double bound = 0;
};

/// hardswish_op with the gradient of the written-out product. That gradient is NaN for NaN, and at
/// ±3 it depends on whether the gate passes a gradient at its bounds, as clip() does.
template <bool PassesAtBounds>
const Op written_hardswish_op = [] {
  Op op = hardswish_op;
  op.scalar.derivative = [](const Call& call, const Tensor& dy, std::size_t) {
    const Tensor& x = call.input(0);
    const Tensor is_sloped = PassesAtBounds ? abs(x) <= 3 : abs(x) < 3;
    return dy * hardsigmoid(x) + where(is_sloped, dy * x / 6, 0);
  };
  return op;
}();

constexpr double tanh_slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

constexpr std::array<GatedForm, 6> forms{{
    {&silu_op, &sigmoid_op, {0, 1}, 0, 1},
    {&gelu_op, &erf_op, {0, 1 / std::numbers::sqrt2}, 0.5, 0.5},
    {&gelu_tanh_op, &tanh_op, {0, tanh_slope, 0, 0.044715 * tanh_slope}, 0.5, 0.5},
    {&written_hardswish_op<false>, &hardsigmoid_op, {0, 1}, 0, 1},
    {&written_hardswish_op<true>, &clip_op, {3, 1}, 0, 1.0 / 6, 6},
    {&written_hardswish_op<true>, &clip_op, {0.5, 1.0 / 6}, 0, 1, 1},
}};

/// `gate` without the constants that are added to it or multiply it.
Tensor core_of(Tensor gate) {
  for (int step = 0; step < 2; ++step) {
    gate = unscale(gate).base;
    if (!matches(gate, add_op)) break;
    gate = input_of(gate, number_in(input_of(gate, 0)) ? 1 : 0);
  }
  return gate;
}

std::optional<Cubic> product(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

/// `y` as a polynomial in `x`, however it was written, unless its terms cancel, its constants are
/// not moderate, or it nests more than `depth` ops.
std::optional<Cubic> polynomial(const Tensor& y, const Tensor& x, int depth = 6) {
  if (same_node(y, x)) return Cubic{0, 1};
  if (const auto number = moderate_number_in(y)) return Cubic{*number};
  const bool arithmetic = matches(y, add_op) || matches(y, subtract_op) ||
                          matches(y, multiply_op) || matches(y, divide_op) ||
                          matches(y, square_op) || matches(y, pow_op);
  if (depth == 0 || !arithmetic) return std::nullopt;

  std::optional<Cubic> a = polynomial(input_of(y, 0), x, depth - 1);
  if (!a) return a;
  if (matches(y, square_op)) return product(*a, *a);
  const std::optional<double> number = moderate_number_in(input_of(y, 1));
  if (matches(y, divide_op)) return number ? product(*a, {1 / *number}) : std::nullopt;
  if (matches(y, pow_op)) {
    const std::optional<Cubic> squared = number == 3.0 ? product(*a, *a) : std::nullopt;
    return squared ? product(*squared, *a) : squared;
  }
  const std::optional<Cubic> b = polynomial(input_of(y, 1), x, depth - 1);
  if (!b) return b;
  if (matches(y, multiply_op)) return product(*a, *b);
  for (std::size_t i = 0; i < a->size(); ++i) {
    const double term = matches(y, add_op) ? (*b)[i] : -(*b)[i];
    // Terms that cancel symbolically do not for an infinity, and lose precision for other values.
    if ((*a)[i] * term < 0) return std::nullopt;
    (*a)[i] += term;
  }
  return a;
}

/// Whether a constant differs from `exact` by no more than rounding to `dtype` explains.
bool is_rounding_of(double constant, double exact, DType dtype) {
  // A coefficient may be the product of a few rounded numbers. Half precision allows one rounding.
  double tolerance = dtype == DType::float64 ? 0x1p-51 : 0x1p-22;
  if (is_half(dtype)) tolerance = dtype == DType::float16 ? 0x1p-11 : 0x1p-8;
  return std::abs(constant - exact) <= tolerance * std::abs(exact);
}

bool is_polynomial(const Tensor& y, const Tensor& x, double factor, const Cubic& expected) {
  const std::optional<Cubic> found = polynomial(y, x);
  return found && std::ranges::equal(*found, expected, [&](double a, double b) {
           return is_rounding_of(a * factor, b, x.dtype());
         });
}

/// The activation that equals x · gate · factor, if any.
const Op* activation_of(const Tensor& x, const Tensor& gate, double factor) {
  const Tensor core = core_of(gate);
  const auto found = std::ranges::find_if(forms, [&](const GatedForm& form) {
    return matches(core, *form.core) &&
           (form.core != &clip_op ||
            (number_in(input_of(core, 1)) == 0.0 && number_in(input_of(core, 2)) == form.bound)) &&
           is_polynomial(input_of(core, 0), x, 1, form.argument) &&
           is_polynomial(gate, core, factor, {form.offset, form.slope});
  });
  return found != forms.end() ? found->raised : nullptr;
}

}  // namespace

Tensor raise_activation(const Tensor& root) {
  const auto [product, outer_factor] = unscale(root);
  if (!matches(product, multiply_op)) return {};
  for (const auto& [value, gate] : either_way(product)) {
    for (const auto& [x, factor] : {Scaled{value}, unscale(value)}) {
      if (x.shape() != root.shape() || x.dtype() != root.dtype()) continue;
      if (const Op* op = activation_of(x, gate, outer_factor * factor)) return apply(*op, {x});
    }
  }
  return {};
}

}  // namespace plait
