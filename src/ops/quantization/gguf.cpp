// The block formats of GGUF files. A block is a run of bytes that holds some scales and the codes
// of a fixed number of elements. All blocks are decoded at once, as the rows of a matrix.
#include <map>

#include "ops/network/layers.hpp"
#include "ops/quantization/codes.hpp"

namespace plait {
namespace {

/// Splits each row of `many` into equal groups, and applies `op` to each with one number of `few`.
template <Tensor (*op)(const TensorLike&, const TensorLike&)>
Tensor by_group(const Tensor& few, const Tensor& many) {
  const Tensor groups = unflatten(many, 1, {few.shape(1), many.shape(1) / few.shape(1)});
  return flatten(op(groups, expand_dims(few, -1)), 1);
}
constexpr auto scaled = by_group<multiply>;
constexpr auto shifted = by_group<add>;

/// Reads integers as the bits of a float `dtype` that is 8 or 16 bits wide.
Tensor float_from(const Tensor& bits, DType dtype) {
  const DType word = bit_width(dtype) == 8 ? DType::uint8 : DType::uint16;
  return astype(bitcast(astype(bits, word), dtype), DType::float32);
}

/// Reads the same offset in every block. Offsets are in bytes, and integers come as int32.
struct Blocks {
  [[nodiscard]] Tensor bytes(int offset, int count) const {
    return astype(slice(rows, offset, offset + count, {.axes = 1}), DType::int32);
  }
  [[nodiscard]] Tensor signed_bytes(int offset, int count) const {
    return (bytes(offset, count) ^ 128) - 128;
  }
  /// `count` little-endian integers of `width` bytes, which start `stride` bytes apart.
  [[nodiscard]] Tensor words(int offset, int count, int width, int stride) const {
    const auto byte = [&](int i) {
      const int first = offset + i;
      return astype(slice(rows, first, first + (count * stride), {.axes = 1, .steps = stride}),
                    DType::int32);
    };
    Tensor result = byte(0);
    for (int i = 1; i < width; ++i) result = result | (byte(i) << (8 * i));
    return result;
  }
  [[nodiscard]] Tensor half(int offset) const {
    return float_from(words(offset, 1, 2, 2), DType::float16);
  }
  /// Cuts each of `count` bytes into fields of `bits` bits, from the lowest up. Each group of `run`
  /// consecutive bytes gives all its first fields, then all its second fields, and so on.
  [[nodiscard]] Tensor codes(int offset, int count, int bits, int run = 1) const {
    const Tensor distances = expand_dims(arange(0, 8, bits, {.dtype = DType::int32}), 1);
    const Tensor runs = unflatten(bytes(offset, count), 1, {count / run, 1, run});
    return flatten((runs >> distances) & ((1 << bits) - 1), 1);
  }

  Tensor rows;
};

Tensor five_bit_codes(const Blocks& b, int offset) {
  return b.codes(offset + 4, 16, 4, 16) | (b.codes(offset, 4, 1) << 4);
}

/// Q4_K and Q5_K have eight scales and eight minima of six bits. The last four of each keep their
/// top bits above the first four.
Tensor with_scales_and_minima(const Blocks& b, const Tensor& codes) {
  const auto six_bits = [&](int offset, int nibble) {
    const Tensor first = b.bytes(offset, 4);
    const Tensor last = ((b.bytes(12, 4) >> (4 * nibble)) & 15) | ((first >> 6) << 4);
    return concat({first & 63, last}, 1);
  };
  return shifted(-b.half(2) * six_bits(8, 1), scaled(b.half(0) * six_bits(4, 0), codes));
}

/// Each byte is a fraction of 256, whose first digits in base 3 are the codes.
Tensor ternary_codes(const Blocks& b, int offset, int count, int digits) {
  const Tensor powers = slice(tensor({1, 3, 9, 27, 81}, {5, 1}), 0, digits);
  return flatten((((expand_dims(b.bytes(offset, count), 1) * powers) & 255) * 3) >> 8, 1);
}

Tensor nonlinear(const Tensor& codes) {
  return take(tensor({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}),
              codes);
}

/// Twice the float4 that each code stands for, with no minus zero.
Tensor doubled_float4(const Tensor& codes) {
  return take(tensor({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}), codes);
}

struct Format {
  std::int64_t elements;
  std::int64_t bytes;
  Tensor (*decode)(const Blocks&);
};

const std::map<std::string_view, Format>& formats() {
  using B = const Blocks&;
  static const std::map<std::string_view, Format> table{
      {"gguf:q1_0", {128, 18, [](B b) { return b.half(0) * ((2 * b.codes(2, 16, 1)) - 1); }}},
      {"gguf:q2_0", {64, 18, [](B b) { return b.half(0) * (b.codes(2, 16, 2) - 1); }}},
      {"gguf:q4_0", {32, 18, [](B b) { return b.half(0) * (b.codes(2, 16, 4, 16) - 8); }}},
      {"gguf:q4_1", {32, 20, [](B b) { return (b.half(0) * b.codes(4, 16, 4, 16)) + b.half(2); }}},
      {"gguf:q5_0", {32, 22, [](B b) { return b.half(0) * (five_bit_codes(b, 2) - 16); }}},
      {"gguf:q5_1", {32, 24, [](B b) { return (b.half(0) * five_bit_codes(b, 4)) + b.half(2); }}},
      {"gguf:q8_0", {32, 34, [](B b) { return b.half(0) * b.signed_bytes(2, 32); }}},
      {"gguf:q8_1", {32, 36, [](B b) { return b.half(0) * b.signed_bytes(4, 32); }}},

      {"gguf:q2_k",
       {256, 84,
        [](B b) {
          const Tensor y = scaled(b.half(80) * (b.bytes(0, 16) & 15), b.codes(16, 64, 2, 32));
          return shifted(-b.half(82) * (b.bytes(0, 16) >> 4), y);
        }}},
      {"gguf:q3_k",
       {256, 110,
        [](B b) {
          const Tensor scales = b.codes(96, 8, 4, 8) | (b.codes(104, 4, 2, 4) << 4);
          const Tensor codes = b.codes(32, 64, 2, 32) | (b.codes(0, 32, 1, 32) << 2);
          return scaled(b.half(108) * (scales - 32), codes - 4);
        }}},
      {"gguf:q4_k",
       {256, 144, [](B b) { return with_scales_and_minima(b, b.codes(16, 128, 4, 32)); }}},
      {"gguf:q5_k",
       {256, 176,
        [](B b) {
          return with_scales_and_minima(b, b.codes(48, 128, 4, 32) | (b.codes(16, 32, 1, 32) << 4));
        }}},
      {"gguf:q6_k",
       {256, 210,
        [](B b) {
          const Tensor codes = b.codes(0, 128, 4, 64) | (b.codes(128, 64, 2, 32) << 4);
          return scaled(b.half(208) * b.signed_bytes(192, 16), codes - 32);
        }}},
      {"gguf:q8_k",
       {256, 292,
        [](B b) { return bitcast(b.words(0, 1, 4, 4), DType::float32) * b.signed_bytes(4, 256); }}},

      {"gguf:tq1_0",
       {256, 54,
        [](B b) {
          const Tensors parts{ternary_codes(b, 0, 32, 5), ternary_codes(b, 32, 16, 5),
                              ternary_codes(b, 48, 4, 4)};
          return b.half(52) * (concat(parts, 1) - 1);
        }}},
      {"gguf:tq2_0", {256, 66, [](B b) { return b.half(64) * (b.codes(0, 64, 2, 32) - 1); }}},

      // These scales have no NaN: NaN's code means 2^128 in mxfp4, and zero in nvfp4.
      {"gguf:mxfp4",
       {32, 17,
        [](B b) {
          const Tensor scale = float_from(b.bytes(0, 1), DType::float8_e8m0fnu);
          return where(isnan(scale), 0x1p127, scale / 2) * doubled_float4(b.codes(1, 16, 4, 16));
        }}},
      {"gguf:nvfp4",
       {64, 36,
        [](B b) {
          const Tensor scales = float_from(b.bytes(0, 4) & 127, DType::float8_e4m3fn);
          return scaled(where(isnan(scales), 0, scales / 2), doubled_float4(b.codes(4, 32, 4, 8)));
        }}},

      {"gguf:iq4_nl", {32, 18, [](B b) { return b.half(0) * nonlinear(b.codes(2, 16, 4, 16)); }}},
      {"gguf:iq4_xs",
       {256, 136,
        [](B b) {
          const Tensor scales = b.codes(4, 4, 4) | (b.codes(2, 2, 2) << 4);
          return scaled(b.half(0) * (scales - 32), nonlinear(b.codes(8, 128, 4, 16)));
        }}},
  };
  return table;
}

Tensor dequantize_gguf(const Call& call, const Tensors& inputs) {
  const auto name = call.attr<std::string>("format");
  const auto found = formats().find(name);
  // IQ1 to IQ3 are missing: they need thousands of rows of ggml's own codebooks.
  if (found == formats().end()) fail("the format \"{}\" is not supported", name);
  const Format& format = found->second;
  const Shape& shape = call.ints("shape");
  if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % format.elements != 0) {
    fail("the shape {} does not end in whole blocks of {} elements", to_string(shape),
         format.elements);
  }
  const Tensor& x = inputs[0];
  const std::int64_t count = element_count(shape) / format.elements;
  if (x.dtype() != DType::uint8 || x.size() % format.bytes != 0 ||
      x.size() / format.bytes != count) {
    fail("{} blocks of {} take {} bytes each, but the input is {} {}", count, name, format.bytes,
         to_string(x.dtype()), to_string(x.shape()));
  }
  return reshape(format.decode({reshape(x, {count, format.bytes})}), shape);
}

}  // namespace

const Op dequantize_gguf_op = op_on_codes<dequantize_gguf>("dequantize_gguf");

}  // namespace plait
