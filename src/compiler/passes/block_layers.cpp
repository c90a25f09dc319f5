// Lets a matmul of floats read its quantised weights as they are, before they would be folded.
#include "compiler/passes/pattern.hpp"
#include "compiler/passes/quantized.hpp"
#include "core/tensor/narrow.hpp"
#include "ops/quantization/codes.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

/// A word must not span two blocks.
constexpr std::int64_t block_unit = 8;
/// A longer block is cut into pieces of this size, so that its float32 sums stay precise.
constexpr std::int64_t longest_block = 256;

/// `scales` and `zeros` have a column for each block, or broadcast to that.
Tensor product_of(const Tensor& x, const Tensor& bytes, const Tensor& scales, const Tensor& zeros,
                  std::int64_t block, int bits) {
  const Shape table{bytes.shape(0), ceil_div(x.shape(-1), block)};
  const auto for_blocks = [&](const Tensor& values) {
    return broadcast_to(astype(values, DType::float32), table);
  };
  return apply(block_product_op, {x, bytes, for_blocks(scales), for_blocks(zeros)},
               {{"block_size", block}, {"bits", bits}});
}

Tensor from_block_matmul(const Call& call) {
  enum Input : std::uint8_t { x, bytes, scales, zeros, block_of_column };
  const Tensors in = inputs_with_omitted(call);
  const auto rows = call.attr<std::int64_t>("rows");
  const auto block = call.attr<std::int64_t>("block_size");
  const auto bits = call.attr<int>("bits");
  if (in[block_of_column].defined() || bits < 4 || block % block_unit != 0 ||
      block > longest_block || in[scales].dtype() != DType::float32)
    return {};
  Tensor zero = scalar_tensor(1 << (bits - 1), DType::float32);
  if (in[zeros].defined()) zero = reshape(in[zeros], {rows, -1});
  if (zero.dtype() == DType::uint8)
    zero = slice(split_bytes(zero, bits), 0, ceil_div(in[x].shape(-1), block), {.axes = 1});
  return product_of(in[x], reshape(in[bytes], {rows, -1}), reshape(in[scales], {rows, -1}), zero,
                    block, bits);
}

/// `weight` is a call of dequantize_op, whose axis `summed` the matmul sums over.
Tensor from_dequantized(const Tensor& x, const Call& weight, int summed) {
  const DType dtype = weight.input(0).dtype();
  const int width = is_narrow(dtype) ? format_of(dtype).bits : bit_width(dtype);
  const auto stated = weight.attr<std::int64_t>("block_size");
  const bool is_single =
      weight.input(1).size() == 1 && (weight.inputs().size() < 3 || weight.input(2).size() == 1);
  if (!is_integer(unpacked_dtype(dtype)) || width > 8 ||
      weight.input(1).dtype() != DType::float32 ||
      (!is_single && ((weight.axis() == summed) != (stated > 0) || stated % block_unit != 0 ||
                      stated > longest_block)))
    return {};
  const int bits = width <= 4 ? 4 : 8;
  const std::int64_t depth = x.shape(-1);
  const std::int64_t block =
      stated > 0 && !is_single
          ? stated
          : round_up(ceil_div(depth, ceil_div(depth, longest_block / 2)), block_unit);
  const int offset = is_unsigned(unpacked_dtype(dtype)) ? 0 : 1 << (bits - 1);
  const auto by_rows = [&](const Tensor& given) {
    const Tensor values = astype(given, DType::float32);
    if (values.ndim() < 2) return reshape(values, {-1, 1});
    return summed == 0 ? matrix_transpose(values) : values;
  };
  Tensor codes = pad(astype(by_rows(weight.input(0)) + offset, DType::uint8),
                     {0, round_up(depth, block) - depth});
  if (bits == 4) {
    const auto every_other = [&](int first) {
      return slice(codes, first, codes.shape(1), {.axes = 1, .steps = 2});
    };
    codes = every_other(0) + every_other(1) * 16;
  }
  const Tensor zeros =
      weight.inputs().size() > 2 ? by_rows(weight.input(2)) : scalar_tensor(0, DType::float32);
  return product_of(x, codes, by_rows(weight.input(1)), zeros + offset, block, bits);
}

}  // namespace

Tensor raise_block_layer(const Tensor& x, FixedNodes& fixed) {
  const bool is_packed = is_op(x, block_matmul_op);
  if ((!is_packed && !is_op(x, matmul_op)) || x.dtype() != DType::float32 || x.size() == 0 ||
      input_of(x, 0).dtype() != x.dtype() || input_of(x, 0).size() == 0 ||
      !std::all_of(x.node().inputs.begin() + 1, x.node().inputs.end(),
                   [&](const Tensor& y) { return fixed.contains(y); }))
    return {};
  if (is_packed) return from_block_matmul(Call(x));
  const Tensor& operand = input_of(x, 1);
  const bool is_transposed = is_op(operand, permute_op) && permutation_of(operand) == Shape{1, 0};
  const Tensor& weight = is_transposed ? input_of(operand, 0) : operand;
  if (!is_op(weight, dequantize_op) || weight.ndim() != 2) return {};
  return from_dequantized(input_of(x, 0), Call(weight), is_transposed ? 1 : 0);
}

}  // namespace plait
