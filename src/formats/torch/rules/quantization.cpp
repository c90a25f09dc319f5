// What PyTorch's quantisers leave in a program: conversions to and from codes, the choice of their
// scales at run time, and simulated quantisation for training.
#include "plait/quantization.hpp"

#include <cmath>

#include "formats/torch/rules/families.hpp"
#include "ops/quantization/codes.hpp"

namespace plait::torch {
namespace {

constexpr DType single = DType::float32;

/// Where the scales lie, as quantize() takes it.
struct Spread {
  int axis = 0;
  std::int64_t block_size = 0;
};

Spread per_tensor(const Node& /*n*/) { return {}; }
Spread per_channel_of(const Node& n) { return {n.axis("axis")}; }
Spread per_group(const Node& n) { return {n[0].ndim() - 1, n.integer("group_size", 128)}; }

/// Argument `i`, a scale or a zero point, in the shape that quantize() takes.
Tensor parameter_of(const Node& n, int i, Spread spread, DType dtype) {
  const Tensor values = astype(n[i], dtype);
  if (spread.block_size == 0)
    return values.size() == 1 ? reshape(values, Shape{}) : flatten(values);
  Shape shape = n[0].shape();
  shape.back() = -1;
  return reshape(values, shape);
}

/// The codes within the node's bounds, which may be narrower than those of their dtype.
Tensor bounded(const Node& n, const Tensor& codes) {
  const double count = std::ldexp(1, bit_width(codes.dtype()));
  const auto is_number = [&](const char* key) {
    return n.argument(key).kind == Argument::Kind::number;
  };
  if (is_number("quant_min") && is_number("quant_max") &&
      n.real("quant_max") - n.real("quant_min") >= count - 1)
    return codes;
  return clip(codes, astype(n["quant_min"], codes.dtype()), astype(n["quant_max"], codes.dtype()));
}

template <Spread (*spread_of)(const Node&)>
Tensor quantized(const Node& n) {
  const Spread spread = spread_of(n);
  return bounded(n, quantize_by_reciprocal(widened(n[0]), parameter_of(n, 1, spread, single),
                                           parameter_of(n, 2, spread, n.dtype()), spread.axis,
                                           spread.block_size));
}

/// These add the zero point before they round.
Tensor rounded_late(const Node& n, const Tensor& x, const Tensor& scales, const Tensor& zeros) {
  return astype(clip(round(x * reciprocal(computable(scales)) + zeros), n.real("quant_min"),
                     n.real("quant_max")),
                n.dtype());
}

Tensor quantized_groups(const Node& n) {
  const Tensor groups = reshape(n[0], {n[1].size(), -1});
  return reshaped_like(rounded_late(n, groups, reshape(n[1], {-1, 1}), reshape(n[2], {-1, 1})),
                       n[0]);
}

template <Spread (*spread_of)(const Node&)>
Tensor dequantized(const Node& n) {
  const Spread spread = spread_of(n);
  Tensor zeros;
  if (n.has(2))
    zeros = parameter_of(n, 2, spread, is_floating(n[2].dtype()) ? single : n[0].dtype());
  return dequantize(n[0], parameter_of(n, 1, spread, single), zeros,
                    {.axis = spread.axis, .block_size = spread.block_size});
}

/// How far the input reaches below zero and above it.
std::pair<Tensor, Tensor> reach_of(const Tensor& x, const Shape& axes) {
  return {minimum(min(x, axes, keepdims), 0), maximum(max(x, axes, keepdims), 0)};
}

Tensors affine_parameters(const Node& n) {
  const auto [lowest, highest] = reach_of(flatten(n[0]), {0});
  const double least = n.real("quant_min");
  const Tensor scale = maximum((highest - lowest) / (n.real("quant_max") - least), n.real("eps"));
  return {scale, clip(least - round(lowest / scale), least, n.real("quant_max"))};
}

Tensors symmetric_parameters(const Node& n) {
  constexpr int middle_of_uint8 = 128;
  const Tensor largest = max(abs(flatten(n[0])), 0, keepdims);
  const Tensor scale =
      maximum(largest / ((n.real("quant_max") - n.real("quant_min")) / 2), n.real("eps"));
  return {scale, full_like(scale, n.real("quant_min") >= 0 ? middle_of_uint8 : 0)};
}

Tensors symmetric_token_parameters(const Node& n) {
  const Tensor scale = maximum(widened(max(abs(n[0]), -1, keepdims)), 1e-5) /
                       std::numeric_limits<std::int8_t>::max();
  return {scale, zeros_like(scale)};
}

/// The zero point comes from the end of the range that is nearer to zero.
Tensors affine_token_parameters(const Node& n) {
  constexpr double least = std::numeric_limits<std::int8_t>::min();
  constexpr double most = std::numeric_limits<std::int8_t>::max();
  const auto [lowest, highest] = reach_of(n[0], {-1});
  const Tensor scale =
      maximum((highest - lowest) / (most - least), std::numeric_limits<float>::epsilon());
  const Tensor below = lowest / scale;
  const Tensor above = highest / scale;
  return {scale,
          round(clip(where((least + below) + (most + above) > 0, least - below, most - above),
                     least, most))};
}

/// The rounded input, and where it is within the range. There the gradient passes.
Tensors simulated(const Node& n, const Tensor& scale, const Tensor& zero) {
  const Tensor x = widened(n[0]);
  const Tensor step = astype(scale.detach(), single);
  const Tensor steps = x * reciprocal(step);
  const Tensor offset = astype(zero.detach(), single);
  const Tensor codes = is_floating(zero.dtype()) ? round(steps + offset) : round(steps) + offset;
  const Tensor kept = clip(codes, n.real("quant_min"), n.real("quant_max"));
  return {straight_through((kept - offset) * step, where(codes == kept, x, 0)), codes == kept};
}

Tensors simulated_per_tensor(const Node& n) {
  Tensors results = simulated(n, reshape(n[1], Shape{}), reshape(n[2], Shape{}));
  if (!n.has("fake_quant_enabled")) return results;
  const Tensor is_off = reshape(n["fake_quant_enabled"], Shape{}) < 1;
  return {where(is_off, n[0], results[0]), logical_or(is_off, results[1])};
}

Tensors simulated_per_channel(const Node& n) {
  const auto spread = [&](int i) { return along(n.axis("axis"), n[0].ndim(), n[i]); };
  return simulated(n, spread(1), spread(2));
}

}  // namespace

Rules quantization_rules() {
  return {
      {"quantized_decomposed.quantize_per_tensor", quantized<per_tensor>},
      {"quantized_decomposed.quantize_per_channel", quantized<per_channel_of>},
      {"quantized_decomposed.quantize_per_channel_group", quantized_groups},
      {"quantized_decomposed.quantize_per_token",
       [](N n) { return rounded_late(n, n[0], n[1], n[2]); }},
      {"quantized_decomposed.dequantize_per_tensor", dequantized<per_tensor>},
      {"quantized_decomposed.dequantize_per_channel", dequantized<per_channel_of>},
      {"quantized_decomposed.dequantize_per_channel_group", dequantized<per_group>},
      {"quantized_decomposed.dequantize_per_token",
       [](N n) { return (n[0] - n[2]) * computable(n[1]); }},
      {"quantized_decomposed.convert_element_type", [](N n) { return n.cast(0); }},
      {"quantized_decomposed.choose_qparams", affine_parameters},
      {"quantized_decomposed.choose_qparams_symmetric", symmetric_parameters},
      {"quantized_decomposed.choose_qparams_per_token", symmetric_token_parameters},
      {"quantized_decomposed.choose_qparams_per_token_asymmetric "
       "quantized_decomposed._choose_qparams_per_token_asymmetric_impl",
       affine_token_parameters},
      {"fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask "
       "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
       simulated_per_tensor},
      {"fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask "
       "quantized_decomposed.fake_quant_per_channel",
       simulated_per_channel},
  };
}

}  // namespace plait::torch
