#include "ops/quantization/integer.hpp"

#include "core/graph/identity.hpp"
#include "core/tensor/narrow.hpp"
#include "ops/convolution/window.hpp"
#include "ops/quantization/codes.hpp"
#include "ops/records.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

/// That of linear(), for a weight in input 1.
Shape linear_shape(const Call& call) {
  Shape shape = call.shape(0);
  shape.back() = call.shape(1)[0];
  return shape;
}

/// The weights as `full`, which ends in [columns, codes in a byte, blocks, bytes in a block]. Every
/// op has that shape, so that all fuse into one kernel, and it reads the bytes in their own order.
Tensor decoded_blocks(const Call& call, const Shape& full) {
  using namespace block_product;
  const auto spread = [&](Input i) {
    if (call.input(i).ndim() == 0) return call.input(i);
    const Tensor values = apply(unfolded_op, {call.input(i)});
    return broadcast_to(reshape(values, {values.shape(0), 1, full.end()[-2], -1}), full);
  };
  Tensor codes = spread(bytes);
  if (call.attr<int>("bits") == 4)
    codes = (codes >> reshape(arange(0, 8, 4, {.dtype = DType::uint8}), {2, 1, 1})) & 0xF;
  return (astype(codes, DType::float32) - astype(spread(zero_points), DType::float32)) *
         spread(scales);
}

Tensor multiply_blocks(const Call& call) {
  // Up to this many rows decode the weights for themselves, which beats storing them as floats.
  constexpr std::int64_t most_decoding_rows = 4;
  const Tensor& x = call.input(block_product::x);
  const std::int64_t depth = x.shape(-1);
  const std::int64_t rows = x.size() / depth;
  const auto block = call.attr<std::int64_t>("block_size");
  const std::int64_t in_a_byte = 8 / call.attr<int>("bits");
  const Shape& table = call.shape(block_product::scales);
  const Shape weights{table[0], in_a_byte, table[1], block / in_a_byte};
  Tensor factors = reshape(x, {rows, depth});
  if (depth % block != 0) factors = pad(factors, {0, block - (depth % block)});
  factors = permute_dims(reshape(factors, {rows, 1, table[1], -1, in_a_byte}), {0, 1, 4, 2, 3});
  const Tensor y = rows > most_decoding_rows
                       ? linear(flatten(factors, 1),
                                flatten(astype(decoded_blocks(call, weights), x.dtype()), 1))
                       : sum(decoded_blocks(call, join_shapes({{rows}, weights})) * factors,
                             {2, 3, 4}, keepdims);
  return reshape(astype(y, x.dtype()), call.output().shape());
}

Tensor pack_bytes(const Call& call) {
  const Tensor& given = call.input(0);
  const DType dtype = call.output().dtype();
  Tensor codes = astype(astype(given, DType::int16) + code_offset(given.dtype(), dtype), dtype);
  if (const std::int64_t missing = call.attr<std::int64_t>("length") - given.shape(-1); missing > 0)
    codes = pad(codes, {0, missing});
  if (packed_bits(given.dtype()) == 8) return codes;
  const auto every_other = [&](int first) {
    return slice(codes, first, codes.shape(-1), {.axes = -1, .steps = 2});
  };
  return every_other(0) + every_other(1) * 16;
}

}  // namespace

const Op integer_product_op{
    .name = "integer_product",
    .dtype = dtype_attribute,
    .shape =
        [](const Call& call) {
          if (!convolves(call)) return linear_shape(call);
          return windowed_shape(call.shape(0)[0], call.shape(1)[0], window_of(call));
        },
};

const Op code_matmul_op{
    .name = "code_matmul",
    .dtype =
        [](const Call& call) {
          return call.attr<DType>("format") == DType::int8 ? DType::int32 : DType::float32;
        },
    .shape = linear_shape,
};

const Op block_product_op{
    .name = "block_product", .shape = linear_shape, .decompose = multiply_blocks};

Tensor half_scales_of(const Call& product) {
  const Tensor& scales = product.input(block_product::scales);
  const bool was_half =
      is_op(scales, astype_op) && scales.node().inputs[0].dtype() == DType::float16;
  return was_half ? scales.node().inputs[0] : Tensor();
}

const Op unfolded_op{
    .name = "unfolded",
    .shape = same_as_input,
    // Not same_layout, by which simplify() recognises an identity.
    .view = [](const Call&, const Layout& layout) { return std::optional(layout); },
    .unpacks = true,
};

const Op code_bytes_op{
    .name = "code_bytes",
    .dtype = dtype_attribute,
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(0);
          shape.back() = call.attr<std::int64_t>("length") * packed_bits(call.input(0).dtype()) / 8;
          return shape;
        },
    .decompose = pack_bytes,
    .operands = Operands::anything,
    .unpacks = true,
};

const Op lookup_op{.name = "lookup", .shape = same_as_input};

int packed_bits(DType codes) { return is_narrow(codes) && format_of(codes).bits <= 4 ? 4 : 8; }

int code_offset(DType codes, DType bytes) {
  const int half_range = 1 << (packed_bits(codes) - 1);
  return (is_unsigned(bytes) ? half_range : 0) -
         (is_unsigned(unpacked_dtype(codes)) ? half_range : 0);
}

Tensor code_bytes(const Tensor& codes, DType dtype, std::int64_t length) {
  if (codes.dtype() == dtype && codes.shape(-1) == length) return codes;
  return apply(code_bytes_op, {codes}, {{"dtype", dtype}, {"length", length}});
}

Tensor from_code_bytes(const Tensor& bytes, const Type& codes) {
  const Tensor all = packed_bits(codes.dtype) == 4 ? split_bytes(bytes, 4) : bytes;
  const Tensor moved = astype(slice(all, 0, codes.shape.back(), {.axes = -1}), DType::int16);
  return astype(moved - code_offset(codes.dtype, bytes.dtype()), codes.dtype);
}

}  // namespace plait
