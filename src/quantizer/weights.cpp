#include "quantizer/weights.hpp"

#include <cmath>

#include "core/tensor/stored_weights.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/support.hpp"
#include "plait/compile.hpp"
#include "plait/quantization.hpp"

namespace plait::quantizer {
namespace {

/// Anything smaller counts as zero, and could not be divided by in the scale's own dtype.
double least_scale(DType dtype) { return dtype == DType::float16 ? 0x1p-24 : 1e-20; }

Weights rounded(const Tensor& weight, const Tensor& exact_scales, DType dtype, int axis,
                std::int64_t block_size) {
  const double least = least_scale(weight.dtype());
  const Tensor scales =
      astype(where(abs(exact_scales) < least, least, exact_scales), weight.dtype());
  const Tensor wide = widened(weight);
  const Tensor codes =
      quantize(wide, widened(scales), {}, {.dtype = dtype, .axis = axis, .block_size = block_size});
  const Tensor restored =
      dequantize(codes, widened(scales), {}, {.axis = axis, .block_size = block_size});
  const auto size = sum(square(astype(wide, DType::float64))).item<double>();
  const auto difference = sum(square(astype(restored - wide, DType::float64))).item<double>();
  return {stored_variable(codes), stored_variable(scales), axis, block_size,
          size == 0 ? 0 : std::sqrt(difference / size)};
}

/// (weights as [blocks, terms, columns], half the number of codes). Each block's largest weight
/// gets about the lowest code, which has no positive twin, so a scale may be negative. A scale that
/// clips that weight a little is often better for the others.
Tensors search_scales(const Tensors& arguments) {
  const Tensor& w = arguments[0];
  const Tensor& half_range = arguments[1];
  const Tensor highest = max(w, 1, keepdims);
  const Tensor lowest = min(w, 1, keepdims);
  const Tensor extreme = where(highest > -lowest, highest, lowest);
  Tensor best;
  Tensor least_error;
  for (const double shift : {0.0, -0.7, -0.35, 0.35, 0.7}) {
    const Tensor trial = where(extreme == 0, 1, -extreme / (half_range + shift));
    const Tensor steps = clip(round(w / trial), -half_range, half_range - 1);
    const Tensor scale = sum(w * steps, 1, keepdims) / maximum(sum(square(steps), 1, keepdims), 1);
    const Tensor error = sum(square(w - steps * scale), 1, keepdims);
    best = best.defined() ? where(error < least_error, scale, best) : scale;
    least_error = least_error.defined() ? minimum(error, least_error) : error;
  }
  return {squeeze(best, 1)};
}

}  // namespace

std::size_t Weights::bytes() const {
  return ceil_div(codes.size() * packed_bits(codes.dtype()), 8) +
         byte_size(scales.dtype(), scales.size());
}

Tensor Weights::dequantized() const {
  return dequantize(codes, scales, zero_points, {.axis = axis, .block_size = block_size});
}

Weights in_8_bits(const Layer& layer, const Tensor& least_scales) {
  constexpr int largest_code = 127;
  const Tensor weight = value_of(layer.weight());
  // The longest axis is a safe guess for an op whose channels are not known here.
  auto axis = static_cast<int>(std::ranges::max_element(weight.shape()) - weight.shape().begin());
  if (layer.is_product()) axis = layer.kind == Layer::Kind::convolution ? 0 : 1;
  if (layer.kind == Layer::Kind::embedding) axis = weight.ndim() - 2;
  Shape others = axes_between(0, weight.ndim());
  std::erase(others, axis);
  const Tensor scales = max(abs(widened(weight)), others) / largest_code;
  Weights result = rounded(weight, least_scales.defined() ? maximum(scales, least_scales) : scales,
                           DType::int8, axis, 0);
  result.zero_points = stored_variable(zeros(scales.shape(), {.dtype = DType::int8}));
  return result;
}

Weights in_blocks(const Layer& matmul, DType dtype) {
  // The scales then add a quarter to nibbles, and little to bytes.
  const std::int64_t block = dtype == DType::int4 ? 32 : 128;
  const Tensor weight = value_of(matmul.weight());
  const std::int64_t missing = round_up(weight.shape(0), block) - weight.shape(0);
  const Tensor blocks =
      reshape(pad(widened(weight), {0, 0, 0, missing}), {-1, block, weight.shape(1)});
  const Tensor half_range = scalar_tensor(1 << (packed_bits(dtype) - 1), DType::float32);
  return rounded(weight, compile(search_scales)({blocks, half_range}).front(), dtype, 0, block);
}

}  // namespace plait::quantizer
