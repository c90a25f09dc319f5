// Codes packed into bytes or words, from the lowest bit up, and the ops on weights stored that way.
#include <bit>
#include <limits>

#include "ops/indexing/checks.hpp"
#include "ops/network/layers.hpp"
#include "ops/quantization/codes.hpp"

namespace plait {
namespace {

/// Reads the last axis of x as a stream of fields of `from` bits, and cuts that into `count` int64
/// fields of `to` bits.
Tensor regrouped(const Tensor& x, int from, int to, std::int64_t count) {
  const int most_sources = ((to + from - 2) / from) + 1;
  const Tensor stream = pad(astype(x, DType::int64), {0, most_sources});
  const Tensor starts = arange(count) * to;
  Tensor fields = scalar_tensor(0, DType::int64);
  for (int i = 0; i < most_sources; ++i) {
    const Tensor source = floor_divide(starts, from) + i;
    const Tensor distance = (source * from) - starts;
    fields = fields | ((take(stream, source, -1) >> maximum(-distance, 0)) << maximum(distance, 0));
  }
  return fields & ((std::uint64_t{1} << to) - 1);
}

/// Each `size` codes are the digits of one field.
struct Grouping {
  explicit Grouping(const Call& call)
      : radix(call.attr<std::int64_t>("radix")), size(call.attr<std::int64_t>("group_size")) {
    if (radix < 2 || radix > 256 || size < 1)
      fail("there are no groups of {} codes with the radix {}", size, radix);
    std::int64_t values = 1;
    for (; std::ssize(powers) < size; values *= radix) {
      if (values > std::numeric_limits<std::int64_t>::max() / radix)
        fail("{} codes with the radix {} do not fit into 63 bits", size, radix);
      powers.push_back(values);
    }
    bits = std::bit_width(static_cast<std::uint64_t>(values - 1));
  }

  [[nodiscard]] std::int64_t fields(std::int64_t codes) const { return ceil_div(codes, size); }
  [[nodiscard]] std::int64_t words(std::int64_t codes, DType word) const {
    if (word != DType::uint8 && word != DType::uint32)
      fail("the words must be uint8 or uint32, not {}", to_string(word));
    return ceil_div(fields(codes) * bits, bit_width(word));
  }

  std::int64_t radix;
  std::int64_t size;
  std::vector<std::int64_t> powers;
  int bits;
};

Tensor pack_codes(const Call& call, const Tensors& inputs) {
  const Grouping group(call);
  const DType word = call.output().dtype();
  const auto axis = call.attr<int>("axis");
  const Tensor codes = transpose(inputs[0], axis, -1);
  const std::int64_t count = codes.shape(-1);
  const Tensor digits = unflatten(pad(codes, {0, (group.fields(count) * group.size) - count}), -1,
                                  {group.fields(count), group.size});
  const Tensor fields = sum(digits * tensor(group.powers), -1);
  const Tensor words = regrouped(fields, group.bits, bit_width(word), group.words(count, word));
  return transpose(astype(words, word), axis, -1);
}

Tensor unpack_codes(const Call& call, const Tensors& inputs) {
  const Grouping group(call);
  const auto axis = call.attr<int>("axis");
  const Tensor words = transpose(inputs[0], axis, -1);
  const auto count = call.attr<std::int64_t>("count");
  const int word_bits = bit_width(words.dtype());
  if (count < 0 || count > words.shape(-1) * word_bits ||
      group.words(count, words.dtype()) != words.shape(-1)) {
    fail("{} words are not the size of {} codes", words.shape(-1), count);
  }
  const Tensor fields = regrouped(words, word_bits, group.bits, group.fields(count));
  const Tensor digits =
      remainder(floor_divide(expand_dims(fields, -1), tensor(group.powers)), group.radix);
  return transpose(astype(slice(flatten(digits, -2), 0, count, {.axes = -1}), DType::uint8), axis,
                   -1);
}

Tensor block_matmul(const Call& call, const Tensors& inputs) {
  enum Input : std::uint8_t { x, bytes, scales, zero_points, block_of_column };
  const auto rows = call.attr<std::int64_t>("rows");
  const auto depth = call.attr<std::int64_t>("depth");
  const auto block = call.attr<std::int64_t>("block_size");
  const auto bits = call.attr<int>("bits");
  if (std::min({rows, depth, block}) < 1)
    fail("N, K and block_size must be positive, not {}, {} and {}", rows, depth, block);
  const std::int64_t blocks = ((depth - 1) / block) + 1;

  const bool shuffled = inputs[block_of_column].defined();
  const auto unblocked = [&](const Tensor& y) {
    return slice(flatten(y, 1), 0, depth, {.axes = 1});
  };
  const auto spread = [&](const Tensor& values) {
    const Tensor table = reshape(values, {rows, blocks});
    if (!shuffled) return expand_dims(table, -1);
    return take(table, checked_indices(slice(inputs[block_of_column], 0, depth), blocks), 1);
  };
  TensorLike zero = 1 << (bits - 1);
  if (const Tensor& given = inputs[zero_points]; given.defined()) {
    zero = spread(is_floating(given.dtype()) ? given
                                             : slice(split_bytes(reshape(given, {rows, -1}), bits),
                                                     0, blocks, {.axes = 1}));
  }
  const Tensor codes = reshape(split_bytes(inputs[bytes], bits), {rows, blocks, block});
  const Tensor steps = astype(shuffled ? unblocked(codes) : codes, inputs[scales].dtype()) - zero;
  return linear(inputs[x], unblocked(steps * spread(inputs[scales])));
}

/// Only the gathered codes are dequantised.
Tensor block_gather(const Call& call, const Tensors& inputs) {
  enum Input : std::uint8_t { positions = 1, scales, zero_points };
  const Tensor& table = inputs[0];
  const int axis = call.axis();
  const int blocked = normalize_axis(call.attr<int>("block_axis"), table.ndim());
  const auto bits = call.attr<int>("bits");
  const bool is_packed = table.dtype() == DType::uint8;
  const std::int64_t size = table.shape(axis);
  const Tensor given = flatten(astype(inputs[positions], DType::int64));
  const Tensor valid = logical_and(given >= -size, given < size);
  const Tensor indices = where(valid, where(given < 0, given + size, given), 0);

  const auto numbers = [&](const Tensor& x) {
    return astype(is_packed ? split_bytes(x, bits) : x, DType::float32);
  };
  const Tensor codes = numbers(take(table, indices, axis));
  const auto stated = call.attr<std::int64_t>("block_size");
  if (stated < 0) fail("the block size cannot be {}", stated);
  const std::int64_t block = stated > 0 ? stated : std::numeric_limits<std::int64_t>::max();
  // Scales and zero points are gathered as the codes are, and then repeated within their blocks.
  const auto gathered = [&](const Tensor& x) {
    if (x.shape(axis) == 1) return x;
    return take(x, axis == blocked ? floor_divide(indices, block) : indices, axis);
  };
  const auto repeated = [&](const Tensor& x) {
    if (axis == blocked) return x;
    return take(x, floor_divide(arange(codes.shape(blocked)), block), blocked);
  };
  const Tensor steps = inputs[zero_points].defined()
                           ? codes - repeated(numbers(gathered(inputs[zero_points])))
                           : codes - (is_packed ? 1 << (bits - 1) : 0);
  Shape shape(table.ndim(), 1);
  shape[axis] = -1;
  const Tensor y = where(reshape(valid, shape), steps * repeated(gathered(inputs[scales])), 0);

  shape = y.shape();
  shape.insert(shape.erase(shape.begin() + axis), call.shape(positions).begin(),
               call.shape(positions).end());
  return reshape(astype(y, call.output().dtype()), shape);
}

}  // namespace

Tensor split_bytes(const Tensor& bytes, int bits) {
  if (bytes.dtype() != DType::uint8)
    fail("packed codes must be uint8, not {}", to_string(bytes.dtype()));
  if (bits == 8) return bytes;
  const Tensor distances = arange(0, 8, bits, {.dtype = DType::uint8});
  return flatten((expand_dims(bytes, -1) >> distances) & ((1 << bits) - 1), -2);
}

const Op pack_codes_op = op_on_codes<pack_codes>("pack_codes");
const Op unpack_codes_op = op_on_codes<unpack_codes>("unpack_codes");
const Op block_matmul_op = op_on_codes<block_matmul>("block_matmul");
const Op block_gather_op = op_on_codes<block_gather>("block_gather");

}  // namespace plait
