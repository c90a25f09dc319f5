// Activations of the form x · gate(x), with their constants in any place.
#include <algorithm>
#include <numbers>

#include "compiler/passes/pattern.hpp"
#include "ops/records.hpp"
#include "plait/activations.hpp"
#include "plait/elementwise.hpp"

namespace plait {
namespace {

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
