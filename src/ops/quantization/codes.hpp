// Composite ops on quantised and packed codes. Each keeps its codes as inputs until a back end
// claims it or it is decomposed. All have the attribute "dtype", which is that of the result.
// Inputs in brackets are optional.
#pragma once

#include "ops/support.hpp"

namespace plait {

/// (x or codes, scale, [zero point]; axis, block_size): quantize() and dequantize().
extern const Op quantize_op, dequantize_op;
/// quantize() as PyTorch has it. Multiplying by 1 / scale sometimes rounds the other way.
Tensor quantize_by_reciprocal(const Tensor& x, const Tensor& scale, const Tensor& zero_point,
                              int axis, std::int64_t block_size = 0);
/// The value of `rounded`, with the gradient of `smooth`, which must be finite.
inline Tensor straight_through(const Tensor& rounded, const Tensor& smooth) {
  return rounded.detach() + (smooth - smooth.detach());
}

namespace quantized_product {
/// The inputs of quantized_matmul_op and quantized_convolution_op. `a` and `b` are 8-bit codes; the
/// rest are optional. The result is (Σ (a - a_zero) · a_scale · (b - b_zero) + bias) · scale, where
/// each term broadcasts. With `result_zero`, it is quantised around that zero point. Otherwise, if
/// "dtype" is int32, it is the exact sum, which takes only the first four inputs.
enum Input : std::uint8_t { a, b, a_zero, b_zero, bias, scale, result_zero, a_scale };
}  // namespace quantized_product

extern const Op quantized_matmul_op;
/// It has the attributes of convolution_op too.
extern const Op quantized_convolution_op;
/// What those two make of their sums. `inputs` has a place for each Input.
Tensor finish_quantized_product(const Tensor& sums, const Tensors& inputs, DType dtype);

/// (x, bytes, scales, [zero points], [block of each column]; rows, depth, block_size, bits,
/// may_round): linear() with a weight of [rows, depth], packed in bytes. Each block of a row has a
/// scale and a zero point, which is a float or a packed code, and by default the middle code.
/// `may_round` is as for block_product_op.
extern const Op block_matmul_op;
/// (table, indices, scales, [zero points]; axis, block_axis, block_size, bits): take() from a table
/// that is quantised in blocks. A uint8 table is packed. An index out of range gives zeros.
extern const Op block_gather_op;

/// (codes; axis, radix, group_size) and (words; axis, radix, group_size, count). Each group of
/// codes forms the digits of one bit field, and the fields fill the words from the lowest bit up.
extern const Op pack_codes_op, unpack_codes_op;

/// Splits each byte on the last axis into codes of 2, 4 or 8 bits.
Tensor split_bytes(const Tensor& bytes, int bits);

/// apply() for these ops. An omitted input is an undefined tensor.
Tensor apply_to_codes(const Op& op, Tensors inputs, DType dtype, Attributes attributes = {});
/// The inputs that apply_to_codes() was given.
Tensors inputs_with_omitted(const Call& call);
/// A shape rule that traces the op's definition, and so also makes all of its checks.
Shape shape_of_definition(const Call& call);

/// The record of such an op. Its definition must not read the shape of the call's output.
template <Tensor (*definition)(const Call&, const Tensors& inputs)>
constexpr Op op_on_codes(std::string_view name) {
  return {.name = name,
          .dtype = dtype_attribute,
          .shape = shape_of_definition,
          .decompose =
              [](const Call& call) {
                const DeviceScope for_constants(home_of(call.input(0)));
                return astype(definition(call, inputs_with_omitted(call)), call.output().dtype());
              },
          .operands = Operands::anything};
}

}  // namespace plait
