// Lets a matmul of floats read its quantised weights as they are, before they would be folded.
#include "compiler/passes/assumptions.hpp"
#include "compiler/passes/pattern.hpp"
#include "compiler/passes/quantized.hpp"
#include "ops/quantization/codes.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

/// A word must not span two blocks.
constexpr std::int64_t block_unit = 8;
/// The float32 sums of a longer block would lose precision.
constexpr std::int64_t longest_block = 256;
/// A row with a single scale is cut into blocks of about this size, in units that every kernel
/// takes.
constexpr std::int64_t usual_block = 128;
constexpr std::int64_t usual_unit = 16;

struct Blocks {
  Tensor bytes;
  /// These have a column for each block, or broadcast to that.
  Tensor scales;
  Tensor zeros;
  std::int64_t size;
  int bits;
};

Tensor product_of(const Tensor& x, const Blocks& blocks, bool may_round = false) {
  const Shape table{blocks.bytes.shape(0), ceil_div(x.shape(-1), blocks.size)};
  const auto whole = [&](const Tensor& values) {
    return values.shape() == table ? values : broadcast_to(values, table);
  };
  return apply(block_product_op,
               {x, blocks.bytes, whole(astype(blocks.scales, DType::float32)),
                blocks.zeros.ndim() == 0 ? blocks.zeros : whole(blocks.zeros)},
               {{"block_size", blocks.size}, {"bits", blocks.bits}, {"may_round", may_round}});
}

Tensor from_block_matmul(const Call& call) {
  enum Input : std::uint8_t { x, bytes, scales, zeros, block_of_column };
  const Tensors in = inputs_with_omitted(call);
  const auto rows = call.attr<std::int64_t>("rows");
  const auto block = call.attr<std::int64_t>("block_size");
  const auto bits = call.attr<int>("bits");
  if (in[block_of_column].defined() || bits < 4 || block % block_unit != 0 || block > longest_block)
    return {};
  Tensor zero = scalar_tensor(1 << (bits - 1), DType::float32);
  if (in[zeros].defined()) zero = reshape(in[zeros], {rows, -1});
  zero = zero.dtype() == DType::uint8
             ? slice(split_bytes(zero, bits), 0, ceil_div(in[x].shape(-1), block), {.axes = 1})
             : astype(zero, DType::float32);
  return product_of(
      in[x], {reshape(in[bytes], {rows, -1}), reshape(in[scales], {rows, -1}), zero, block, bits},
      call.attr<bool>("may_round"));
}

/// `weight` is a call of dequantize_op, whose axis `summed` the matmul sums over.
Tensor from_dequantized(const Tensor& x, const Call& weight, int summed, Assumptions& assumptions) {
  const DType dtype = weight.input(0).dtype();
  const auto stated = weight.attr<std::int64_t>("block_size");
  const Tensor zero = weight.optional_input(2);
  const bool is_single = weight.input(1).size() == 1 && (!zero.defined() || zero.size() == 1);
  if (!is_integer(unpacked_dtype(dtype)) || bit_width(dtype) > 8 ||
      (zero.defined() && zero.dtype() != dtype) ||
      (!is_single && ((weight.axis() == summed) != (stated > 0) || stated % block_unit != 0 ||
                      stated > longest_block)))
    return {};
  const std::int64_t depth = x.shape(-1);
  const std::int64_t block =
      stated > 0 && !is_single
          ? stated
          : round_up(ceil_div(depth, ceil_div(depth, usual_block)), usual_unit);
  const auto by_rows = [&](const Tensor& values) {
    if (values.ndim() < 2) return reshape(values, {-1, 1});
    return summed == 0 ? matrix_transpose(values) : values;
  };
  const int offset = code_offset(dtype, DType::uint8);
  const Tensor zeros = !zero.defined() || is_zero(zero, assumptions)
                           ? scalar_tensor(offset, DType::float32)
                           : astype(astype(by_rows(zero), DType::int16) + offset, DType::uint8);
  return product_of(x, {code_bytes(by_rows(weight.input(0)), DType::uint8, round_up(depth, block)),
                        by_rows(weight.input(1)), zeros, block, packed_bits(dtype)});
}

}  // namespace

bool is_zero(const Tensor& fixed, Assumptions& assumptions) {
  if (const std::optional<double> number = number_in(fixed)) return number == 0.0;
  return assumptions.holds("is zero", {fixed},
                           [&] { return all(astype(fixed, DType::float32) == 0); });
}

Tensor raise_block_layer(const Tensor& x, FixedNodes& fixed, Assumptions& assumptions) {
  const bool is_packed = is_op(x, block_matmul_op);
  if ((!is_packed && !is_op(x, matmul_op)) ||
      (x.dtype() != DType::float32 && !is_half(x.dtype())) || x.size() == 0 ||
      input_of(x, 0).dtype() != x.dtype() || input_of(x, 0).size() == 0 ||
      !std::all_of(x.node().inputs.begin() + 1, x.node().inputs.end(),
                   [&](const Tensor& y) { return fixed.contains(y); }))
    return {};
  if (is_packed) return from_block_matmul(Call(x));
  const Tensor& operand = input_of(x, 1);
  const bool is_transposed = is_op(operand, permute_op) && permutation_of(operand) == Shape{1, 0};
  const Tensor& weight = is_transposed ? input_of(operand, 0) : operand;
  if (!is_op(weight, dequantize_op) || weight.ndim() != 2) return {};
  return from_dequantized(input_of(x, 0), Call(weight), is_transposed ? 1 : 0, assumptions);
}

}  // namespace plait
