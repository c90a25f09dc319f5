// Simulated quantisation, which training for an integer runtime leaves in a graph.
#include "formats/tensorflow/rule.hpp"
#include "ops/quantization/codes.hpp"

namespace plait::tensorflow {
namespace {

/// The range from `min` to `max`, moved so that zero has a code.
struct NudgedRange {
  NudgedRange(const Operation& n, const Tensor& min, const Tensor& max)
      : is_empty(logical_and(min == 0, max == 0)) {
    const int bits = n.number("num_bits", 8);
    if (bits < 2 || bits > 16) fail("num_bits must be from 2 to 16, not {}", bits);
    const double least = n.flag("narrow_range") ? 1 : 0;
    const double most = (1 << bits) - 1;
    const Tensor length = where(is_empty, 1, max - min).detach();
    scale = length / (most - least);
    inverse = (most - least) / length;
    const Tensor zero = floor(clip(least - min.detach() / scale, least, most) + 0.5);
    lowest = (least - zero) * scale;
    highest = (most - zero) * scale;
  }

  [[nodiscard]] Tensor is_below(const Tensor& x) const {
    return logical_and(x < lowest, logical_not(is_empty));
  }
  [[nodiscard]] Tensor is_above(const Tensor& x) const {
    return logical_and(x > highest, logical_not(is_empty));
  }

  Tensor is_empty;
  Tensor scale;
  Tensor inverse;
  Tensor lowest;
  Tensor highest;
};

/// The bounds are the inputs from `first` on, or else attributes.
std::pair<Tensor, Tensor> bounds_of(const Operation& n, int first) {
  if (std::ssize(n.inputs) > first) return {n[first], n[first + 1]};
  constexpr double usual = 6;
  if (!(n.real("min", -usual) < n.real("max", usual))) fail("min must be less than max");
  return {scalar_tensor(n.real("min", -usual), DType::float32),
          scalar_tensor(n.real("max", usual), DType::float32)};
}

Outputs simulated(const Operation& n) {
  const auto [min, max] = bounds_of(n, 1);
  const NudgedRange range(n, min, max);
  const Tensor& x = n[0];
  const Tensor shifted = clip(x, range.lowest, range.highest) - range.lowest;
  // The two forms of the op round differently in the last bit.
  const Tensor steps = n.inputs.size() > 1 ? shifted / range.scale : shifted * range.inverse;
  const Tensor rounded =
      floor(steps - floor(0.5 - range.lowest * range.inverse) + 0.5) * range.scale;
  return straight_through(where(range.is_empty, 0, rounded),
                          where(range.is_below(x), min, where(range.is_above(x), max, x)));
}

/// It takes the gradient, and then the inputs of the op.
Outputs simulated_gradients(const Operation& n) {
  const auto [min, max] = bounds_of(n, 2);
  const NudgedRange range(n, min, max);
  const Tensor below = range.is_below(n[1]);
  const Tensor above = range.is_above(n[1]);
  const Tensor dx = where(logical_or(below, above), 0, n[0]);
  if (n.inputs.size() == 2) return dx;
  return {dx, sum_to_shape(where(below, n[0], 0), shape_of(min)),
          sum_to_shape(where(above, n[0], 0), shape_of(max))};
}

}  // namespace

Rules quantization_rules() {
  return {
      {"FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
       simulated},
      {"FakeQuantWithMinMaxArgsGradient", simulated_gradients},
      {.ops = "FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient",
       .function = simulated_gradients,
       .outputs = "backprops_wrt_input backprop_wrt_min backprop_wrt_max"},
  };
}

}  // namespace plait::tensorflow
