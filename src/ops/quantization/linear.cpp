// Linear quantisation: quantize() and dequantize().
#include <cmath>

#include "core/tensor/narrow.hpp"
#include "ops/elementwise/narrowing.hpp"
#include "ops/elementwise/scalar_row.hpp"
#include "ops/quantization/codes.hpp"
#include "plait/quantization.hpp"

namespace plait {
namespace {

/// Whether input `i` holds one number for the whole tensor.
bool is_single(const Call& call, std::size_t i) {
  return call.input(i).size() == 1 && call.input(i).ndim() <= 1;
}

Shape checked_shape(const Call& call) {
  const Shape& shape = call.shape(0);
  const auto block = call.attr<std::int64_t>("block_size");
  if (block < 0) fail("the block size cannot be {}", block);
  for (std::size_t i = 1; i < call.inputs().size(); ++i) {
    if (is_single(call, i) || !has_static_shape(call.input(i))) continue;
    const std::int64_t length = shape[call.axis()];
    Shape fitting = block == 0 ? Shape{length} : shape;
    if (block > 0 && length != unknown_dim)
      fitting[call.axis()] = ceil_div(length, std::min(block, length + 1));
    if (!std::ranges::equal(call.shape(i), fitting, sizes_fit)) {
      fail("the {} of a tensor of {} must be one number or {}, not {}",
           i == 1 ? "scale" : "zero point", to_string(shape), to_string(fitting),
           to_string(call.shape(i)));
    }
  }
  return shape;
}

/// Input `i` as `dtype`, shaped to broadcast to input 0.
Tensor spread(const Call& call, std::size_t i, DType dtype) {
  const Tensor values = astype(call.input(i), dtype);
  if (is_single(call, i)) return reshape(values, Shape{});
  const int axis = call.axis();
  const Tensor& x = call.input(0);
  const auto block = call.attr<std::int64_t>("block_size");
  if (block == 0) return reshape(values, positions_along(x, axis).shape());
  return take(values, floor_divide(flatten(positions_along(x, axis)), block), axis);
}

/// (x, scale, [zero point]; dtype, axis, block_size, saturate, [by_reciprocal])
Tensor quantized(const Call& call) {
  const DType dtype = call.output().dtype();
  const DType precision = result_type(call.input(0).dtype(), unpacked_dtype(call.input(1).dtype()));
  const bool whole = is_integer(unpacked_dtype(dtype));
  const Tensor x = astype(call.input(0), precision);
  const Tensor scale = spread(call, 1, precision);
  Tensor y = widened(call.has("by_reciprocal") ? x * reciprocal(scale) : x / scale);
  if (whole) y = round(y);
  if (call.inputs().size() > 2) y = y + spread(call, 2, y.dtype());
  if (!whole) return narrowed(y, dtype, {.saturate = call.attr<bool>("saturate")});
  const double codes = std::ldexp(1, is_narrow(dtype) ? format_of(dtype).bits : bit_width(dtype));
  const double lowest = is_unsigned(unpacked_dtype(dtype)) ? 0 : -codes / 2;
  // float32 cannot represent the largest int32.
  if (bit_width(dtype) > 16) y = astype(y, DType::float64);
  return astype(clip(y, lowest, lowest + codes - 1), dtype);
}

/// (codes, scale, [zero point]; dtype, axis, block_size)
Tensor dequantized(const Call& call) {
  const DType precision = result_type(call.output().dtype(), DType::float32);
  Tensor steps = astype(call.input(0), precision);
  if (call.inputs().size() > 2) steps = steps - spread(call, 2, precision);
  return astype(steps * spread(call, 1, precision), call.output().dtype());
}

void require_codes(std::string_view op, DType dtype) {
  if (is_narrow(dtype) || (is_integer(dtype) && bit_width(dtype) <= 32)) return;
  fail("{}: codes must be integers of up to 32 bits, or of a narrow dtype, not {}", op,
       to_string(dtype));
}

Tensors operands_of(const Tensor& x, const TensorLike& scale,
                    const std::optional<TensorLike>& zero_point, DType codes) {
  Tensors operands{x, scale.number() ? as_tensor(scale, DType::float32) : scale.tensor()};
  if (zero_point && (zero_point->number() || zero_point->tensor().defined())) {
    operands.push_back(as_tensor(*zero_point, codes));
  }
  return operands;
}

}  // namespace

const Op quantize_op{.name = "quantize",
                     .dtype = dtype_attribute,
                     .shape = checked_shape,
                     .decompose = quantized,
                     .operands = Operands::anything};

const Op dequantize_op{.name = "dequantize",
                       .dtype = dtype_attribute,
                       .shape = checked_shape,
                       .decompose = dequantized,
                       .operands = Operands::anything,
                       .unpacks = true};

Tensor quantize(const Tensor& x, const TensorLike& scale,
                const std::optional<TensorLike>& zero_point, const QuantizeOptions& options) {
  const bool typed = zero_point && zero_point->tensor().defined();
  const DType dtype = options.dtype.value_or(typed ? zero_point->tensor().dtype() : DType::uint8);
  require_codes("quantize", dtype);
  return apply(quantize_op, operands_of(x, scale, zero_point, dtype),
               {{"dtype", dtype},
                {"axis", options.axis},
                {"block_size", options.block_size},
                {"saturate", options.saturate}});
}

Tensor quantize_by_reciprocal(const Tensor& x, const Tensor& scale, const Tensor& zero_point,
                              int axis, std::int64_t block_size) {
  require_codes("quantize", zero_point.dtype());
  return apply(quantize_op, {x, scale, zero_point},
               {{"dtype", zero_point.dtype()},
                {"axis", axis},
                {"block_size", block_size},
                {"saturate", true},
                {"by_reciprocal", true}});
}

Tensor dequantize(const Tensor& codes, const TensorLike& scale,
                  const std::optional<TensorLike>& zero_point, const DequantizeOptions& options) {
  require_codes("dequantize", codes.dtype());
  Tensors operands = operands_of(codes, scale, zero_point, codes.dtype());
  const DType dtype = options.dtype.value_or(unpacked_dtype(operands[1].dtype()));
  if (!is_floating(dtype))
    fail("dequantize: the result must be of floats, not {}", to_string(dtype));
  return apply(dequantize_op, std::move(operands),
               {{"dtype", dtype}, {"axis", options.axis}, {"block_size", options.block_size}});
}

}  // namespace plait
