// Codes that share bytes or words, from the lowest bit up, and the ops on weights that are kept so.
#include <bit>

#include "formats/onnx/rules/families.hpp"
#include "ops/network/layers.hpp"

namespace plait::onnx {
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
  explicit Grouping(const Node& n) {
    if (n.has("bits") == (n.has("radix") || n.has("group_size")))
      fail("it needs either bits, or radix and group_size");
    if (n.has("bits") && (n.integer("bits") < 1 || n.integer("bits") > 8))
      fail("bits must be from 1 to 8, not {}", n.integer("bits"));
    radix = n.has("bits") ? 1 << n.integer("bits") : n.integer("radix");
    size = n.has("bits") ? 1 : n.integer("group_size");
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
  Integers powers;
  int bits;
};

Type type_of_words(const Node& n, std::size_t /*output*/) {
  return {n.attr("output_type", DType::uint8)};
}

Tensor packed(const Node& n) {
  const Grouping group(n);
  const DType word = type_of_words(n, 0).dtype;
  const int axis = n.attr("axis", -1);
  const Tensor codes = transpose(n.input(0), axis, -1);
  const std::int64_t count = codes.shape(-1);
  const Tensor digits = unflatten(pad(codes, {0, (group.fields(count) * group.size) - count}), -1,
                                  {group.fields(count), group.size});
  const Tensor fields = sum(digits * tensor(group.powers), -1);
  const Tensor words = regrouped(fields, group.bits, bit_width(word), group.words(count, word));
  return transpose(astype(words, word), axis, -1);
}

Tensor unpacked_codes(const Node& n) {
  const Grouping group(n);
  const int axis = n.attr("axis", -1);
  const Tensor words = transpose(n.input(0), axis, -1);
  const auto count = n.input(1).item<std::int64_t>();
  const int word_bits = bit_width(words.dtype());
  if (count < 0 || count > words.shape(-1) * word_bits ||
      group.words(count, words.dtype()) != words.shape(-1)) {
    fail("{} words are not the size of {} codes", words.shape(-1), count);
  }
  const Tensor fields = regrouped(words, word_bits, group.bits, group.fields(count));
  const Tensor digits =
      remainder(floor_divide(expand_dims(fields, -1), tensor(group.powers)), group.radix);
  return transpose(astype(narrow(flatten(digits, -2), -1, 0, count), DType::uint8), axis, -1);
}

/// Splits each byte on the last axis into codes of 2, 4 or 8 bits.
Tensor split_bytes(const Tensor& bytes, int bits) {
  if (bytes.dtype() != DType::uint8)
    fail("packed codes must be uint8, not {}", to_string(bytes.dtype()));
  if (bits == 8) return bytes;
  const Tensor distances = arange(0, 8, bits, {.dtype = DType::uint8});
  return flatten((expand_dims(bytes, -1) >> distances) & ((1 << bits) - 1), -2);
}

/// Each of the N rows of the weight has a scale and a zero point for each block of its K codes.
Tensor product_with_blocks(const Node& n) {
  enum Input : std::uint8_t { x, bytes, scales, zero_points, block_of_column, bias };
  const std::int64_t rows = n.integer("N");
  const std::int64_t depth = n.integer("K");
  const std::int64_t block = n.integer("block_size");
  if (std::min({rows, depth, block}) < 1)
    fail("N, K and block_size must be positive, not {}, {} and {}", rows, depth, block);
  const std::int64_t blocks = ((depth - 1) / block) + 1;
  const int bits = n.attr("bits", 4);

  const bool shuffled = n.has_input(block_of_column);
  const auto unblocked = [&](const Tensor& y) { return narrow(flatten(y, 1), 1, 0, depth); };
  const auto spread = [&](const Tensor& values) {
    const Tensor table = reshape(values, {rows, blocks});
    return shuffled ? take(table,
                           checked(narrow(n.input(block_of_column), 0, 0, depth), 0, blocks - 1), 1)
                    : expand_dims(table, -1);
  };
  TensorLike zero = 1 << (bits - 1);
  if (const Tensor given = n.optional_input(zero_points); given.defined()) {
    zero = spread(is_floating(given.dtype())
                      ? given
                      : narrow(split_bytes(reshape(given, {rows, -1}), bits), 1, 0, blocks));
  }
  const Tensor codes = reshape(split_bytes(n.input(bytes), bits), {rows, blocks, block});
  const Tensor steps = astype(shuffled ? unblocked(codes) : codes, n.input(scales).dtype()) - zero;
  return linear(n.input(x), unblocked(steps * spread(n.input(scales))), n.optional_input(bias));
}

/// Only what is gathered is dequantised. An index out of range gives zeros.
Tensor gathered_blocks(const Node& n) {
  const Tensor& table = n.input(0);
  const int axis = normalize_axis(n.attr("gather_axis", 0), table.ndim());
  const int blocked = normalize_axis(n.attr("quantize_axis", 1), table.ndim());
  const int bits = n.attr("bits", 4);
  const bool is_packed = table.dtype() == DType::uint8;
  const std::int64_t size = table.shape(axis);
  const Tensor given = flatten(astype(n.input(1), DType::int64));
  const Tensor valid = logical_and(given >= -size, given < size);
  const Tensor indices = where(valid, where(given < 0, given + size, given), 0);

  const auto numbers = [&](const Tensor& x) {
    return astype(is_packed ? split_bytes(x, bits) : x, DType::float32);
  };
  const Tensor codes = numbers(take(table, indices, axis));
  const auto stated = n.attr<std::int64_t>("block_size", 128);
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
  const Tensor steps = n.has_input(3) ? codes - repeated(numbers(gathered(n.input(3))))
                                      : codes - (is_packed ? 1 << (bits - 1) : 0);
  const Tensor y =
      where(along(axis, table.ndim(), valid), steps * repeated(gathered(n.input(2))), 0);

  Shape shape = y.shape();
  shape.insert(shape.erase(shape.begin() + axis), n.input(1).shape().begin(),
               n.input(1).shape().end());
  return reshape(astype(y, n.input(2).dtype()), shape);
}

}  // namespace

Rules packing_rules() {
  return {
      {"Pack",
       {.attributes = "axis bits radix group_size output_type",
        .needs = Needs::shapes,
        .type = type_of_words},
       packed},
      {"Unpack",
       {.attributes = "axis bits radix group_size",
        .needs = Needs::values,
        .type = gives<DType::uint8>},
       unpacked_codes},
      // `accuracy_level` allows a runtime to round the input. It is never rounded here. The rule
      // waits for shapes so that a saved file has the node, and not the dozens that decode it.
      {"com.microsoft.MatMulNBits",
       {.attributes = "K N bits=2|4|8 block_size accuracy_level weight_prepacked=0",
        .needs = Needs::shapes,
        .settings = slots(2, 3, 4)},
       product_with_blocks},
      {"com.microsoft.GatherBlockQuantized",
       {"bits=2|4|8 block_size gather_axis quantize_axis", Needs::shapes, 1, slots(2, 3),
        like_input<2>},
       gathered_blocks},
  };
}

}  // namespace plait::onnx
