#include "formats/gguf/blocks.hpp"

#include <array>
#include <cmath>
#include <cstring>

#include "backends/cpu/threads.hpp"
#include "core/tensor/float16.hpp"
#include "ops/support.hpp"

namespace plait::gguf {
namespace {

template <std::size_t N>
using Codes = std::array<std::uint8_t, N>;

template <std::size_t N>
Codes<N> each(Codes<N> codes, const auto& change) {
  for (std::uint8_t& code : codes) code = static_cast<std::uint8_t>(change(code));
  return codes;
}

/// Puts the bits of `high` above the `Bits` of `low`.
template <int Bits, std::size_t N>
Codes<N> joined(Codes<N> low, const Codes<N>& high) {
  for (std::size_t i = 0; i < N; ++i) low[i] |= high[i] << Bits;
  return low;
}

/// One block. Offsets are in bytes.
struct Block {
  const std::uint8_t* bytes;

  template <class T>
  [[nodiscard]] T read(int offset) const {
    T value;
    std::memcpy(&value, bytes + offset, sizeof value);
    return value;
  }
  [[nodiscard]] float half(int offset) const {
    return float16_to_float(read<std::uint16_t>(offset));
  }

  /// Cuts each of `Count` bytes into fields of `Bits`, from the lowest up. Each `Run` consecutive
  /// bytes give all their first fields, then all their second fields, and so on.
  template <int Count, int Bits, int Run = 1>
  [[nodiscard]] auto fields(int offset) const {
    constexpr int in_a_byte = 8 / Bits;
    const auto source = read<Codes<Count>>(offset);
    Codes<std::size_t{Count} * in_a_byte> codes;
    for (int first = 0; first < Count; first += Run) {
      for (int field = 0; field < in_a_byte; ++field) {
        for (int i = 0; i < Run; ++i)
          codes[(first * in_a_byte) + (field * Run) + i] =
              (source[first + i] >> (field * Bits)) & ((1 << Bits) - 1);
      }
    }
    return codes;
  }
};

/// Where a block is unpacked to. An element is code · scale + offset if the format has offsets, and
/// otherwise (code - the middle code) · scale.
struct Unpacked {
  std::uint8_t* codes;
  float* scales;
  float* offsets;

  /// Stores codes of 4 bits in pairs. `zero` is the one that becomes the middle code.
  template <std::size_t N>
  void nibbles(const Codes<N>& given, int zero = 8) const {
    Codes<N / 2> pairs;
    for (std::size_t i = 0; i < N / 2; ++i)
      pairs[i] = given[2 * i] + (given[(2 * i) + 1] << 4) + ((8 - zero) * 0x11);
    std::ranges::copy(pairs, codes);
  }
  template <std::size_t N>
  void bytes(const Codes<N>& given, int zero = 128) const {
    std::ranges::copy(each(given, [zero](int code) { return code + 128 - zero; }), codes);
  }
  void scale(float only) const { *scales = only; }
  template <std::size_t N>
  void scale(float unit, const Codes<N>& multiples, int zero) const {
    for (std::size_t i = 0; i < N; ++i) scales[i] = unit * static_cast<float>(multiples[i] - zero);
  }
};

Codes<32> five_bit_codes(Block b, int offset) {
  return joined<4>(b.fields<16, 4, 16>(offset + 4), b.fields<4, 1>(offset));
}

/// Q4_K and Q5_K have eight scales and eight minima of six bits. The last four of each keep their
/// top bits above the first four.
void scales_and_minima(Block b, Unpacked out) {
  const auto write = [&](float unit, int offset, int nibble, float* numbers) {
    for (int i = 0; i < 4; ++i) {
      const int first = b.bytes[offset + i];
      const int last = ((b.bytes[12 + i] >> (4 * nibble)) & 15) | ((first >> 6) << 4);
      numbers[i] = unit * static_cast<float>(first & 63);
      numbers[4 + i] = unit * static_cast<float>(last);
    }
  };
  write(b.half(0), 4, 0, out.scales);
  write(-b.half(2), 8, 1, out.offsets);
}

/// Each byte is a fraction of 256, whose first digits in base 3 are the codes.
Codes<256> ternary_codes(Block b) {
  Codes<256> codes;
  auto* next = codes.begin();
  for (const auto& [offset, count, digits] : {std::array{0, 32, 5}, {32, 16, 5}, {48, 4, 4}}) {
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
      for (int i = 0; i < count; ++i) *next++ = (((b.bytes[offset + i] * power) & 255) * 3) >> 8;
    }
  }
  return codes;
}

int nonlinear(int code) {
  static constexpr std::array values{-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};
  return values[code];
}

/// Twice the float4 that a code stands for.
int doubled_float4(int code) {
  static constexpr std::array values{0, 1, 2, 3, 4, 6, 8, 12};
  return code < 8 ? values[code] : -values[code - 8];
}

/// Half of a float8 e4m3 without its sign. NaN's code means zero.
float halved_float8(int code) {
  const int exponent = (code >> 3) & 15;
  const int mantissa = (code & 7) + (exponent > 0 ? 8 : 0);
  return (code & 127) == 127 ? 0
                             : std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - 11);
}

}  // namespace

struct BlockFormat {
  std::uint32_t type;
  std::string_view name;
  std::int64_t elements;
  std::int64_t bytes;
  /// The elements that share a scale, and the bits of an unpacked code.
  std::int64_t group;
  int bits;
  bool has_offsets;
  void (*unpack)(Block b, Unpacked out);
};

namespace {

// IQ1 to IQ3 are missing: they need thousands of rows of ggml's own codebooks.
constexpr auto block_formats = std::to_array<BlockFormat>({
    {41, "q1_0", 128, 18, 128, 4, false, [](Block b, Unpacked out) {
       out.nibbles(each(b.fields<16, 1>(2), [](int code) { return 2 * code; }), 1);
       out.scale(b.half(0));
     }},
    {42, "q2_0", 64, 18, 64, 4, false, [](Block b, Unpacked out) {
       out.nibbles(b.fields<16, 2>(2), 1);
       out.scale(b.half(0));
     }},
    {2, "q4_0", 32, 18, 32, 4, false, [](Block b, Unpacked out) {
       out.nibbles(b.fields<16, 4, 16>(2));
       out.scale(b.half(0));
     }},
    {3, "q4_1", 32, 20, 32, 4, true, [](Block b, Unpacked out) {
       out.nibbles(b.fields<16, 4, 16>(4));
       out.scale(b.half(0));
       *out.offsets = b.half(2);
     }},
    {6, "q5_0", 32, 22, 32, 8, false, [](Block b, Unpacked out) {
       out.bytes(five_bit_codes(b, 2), 16);
       out.scale(b.half(0));
     }},
    {7, "q5_1", 32, 24, 32, 8, true, [](Block b, Unpacked out) {
       out.bytes(five_bit_codes(b, 4));
       out.scale(b.half(0));
       *out.offsets = b.half(2);
     }},
    {8, "q8_0", 32, 34, 32, 8, false, [](Block b, Unpacked out) {
       out.bytes(b.read<Codes<32>>(2), 0);
       out.scale(b.half(0));
     }},
    {9, "q8_1", 32, 36, 32, 8, false, [](Block b, Unpacked out) {
       out.bytes(b.read<Codes<32>>(4), 0);
       out.scale(b.half(0));
     }},
    {10, "q2_k", 256, 84, 16, 4, true, [](Block b, Unpacked out) {
       out.nibbles(b.fields<64, 2, 32>(16));
       out.scale(b.half(80), each(b.read<Codes<16>>(0), [](int both) { return both & 15; }), 0);
       for (int i = 0; i < 16; ++i) out.offsets[i] = -b.half(82) * static_cast<float>(b.bytes[i] >> 4);
     }},
    {11, "q3_k", 256, 110, 16, 4, false, [](Block b, Unpacked out) {
       out.nibbles(joined<2>(b.fields<64, 2, 32>(32), b.fields<32, 1, 32>(0)), 4);
       out.scale(b.half(108), joined<4>(b.fields<8, 4, 8>(96), b.fields<4, 2, 4>(104)), 32);
     }},
    {12, "q4_k", 256, 144, 32, 4, true, [](Block b, Unpacked out) {
       out.nibbles(b.fields<128, 4, 32>(16));
       scales_and_minima(b, out);
     }},
    {13, "q5_k", 256, 176, 32, 8, true, [](Block b, Unpacked out) {
       out.bytes(joined<4>(b.fields<128, 4, 32>(48), b.fields<32, 1, 32>(16)));
       scales_and_minima(b, out);
     }},
    {14, "q6_k", 256, 210, 16, 8, false, [](Block b, Unpacked out) {
       out.bytes(joined<4>(b.fields<128, 4, 64>(0), b.fields<64, 2, 32>(128)), 32);
       out.scale(b.half(208), each(b.read<Codes<16>>(192), [](int code) { return code + 128; }), 128);
     }},
    {15, "q8_k", 256, 292, 256, 8, false, [](Block b, Unpacked out) {
       out.bytes(b.read<Codes<256>>(4), 0);
       out.scale(b.read<float>(0));
     }},
    {34, "tq1_0", 256, 54, 256, 4, false, [](Block b, Unpacked out) {
       out.nibbles(ternary_codes(b), 1);
       out.scale(b.half(52));
     }},
    {35, "tq2_0", 256, 66, 256, 4, false, [](Block b, Unpacked out) {
       out.nibbles(b.fields<64, 2, 32>(0), 1);
       out.scale(b.half(64));
     }},
    {39, "mxfp4", 32, 17, 32, 8, false, [](Block b, Unpacked out) {
       out.bytes(each(b.fields<16, 4, 16>(1), doubled_float4), 0);
       out.scale(std::ldexp(1.0F, b.bytes[0] - 128));
     }},
    {40, "nvfp4", 64, 36, 16, 8, false, [](Block b, Unpacked out) {
       out.bytes(each(b.fields<32, 4, 8>(4), doubled_float4), 0);
       std::transform(b.bytes, b.bytes + 4, out.scales, halved_float8);
     }},
    {20, "iq4_nl", 32, 18, 32, 8, false, [](Block b, Unpacked out) {
       out.bytes(each(b.fields<16, 4, 16>(2), nonlinear), 0);
       out.scale(b.half(0));
     }},
    {23, "iq4_xs", 256, 136, 32, 8, false, [](Block b, Unpacked out) {
       out.bytes(each(b.fields<128, 4, 16>(8), nonlinear), 0);
       out.scale(b.half(0), joined<4>(b.fields<4, 4>(4), b.fields<2, 2>(2)), 32);
     }},
});

/// Whether each block has one scale, which is a float16.
bool has_half_scales(const BlockFormat& format) {
  return format.group == format.elements && format.name != "q8_k" && format.name != "mxfp4";
}

/// A PackedMatrix that has offsets in place of its zero points.
nn::PackedMatrix with_offsets(const BlockFormat& format, Bytes bytes, const Shape& shape) {
  const Shape table{shape[0], shape[1] / format.group};
  const nn::PackedMatrix matrix{
      allocate_tensor({shape[0], shape[1] * format.bits / 8}, DType::uint8),
      allocate_tensor(table, DType::float32),
      format.has_offsets ? allocate_tensor(table, DType::float32) : Tensor(), format.group,
      format.bits};
  const Unpacked all{mutable_data<std::uint8_t>(matrix.bytes), mutable_data<float>(matrix.scales),
                     format.has_offsets ? mutable_data<float>(matrix.zero_points) : nullptr};
  const auto* const source = reinterpret_cast<const std::uint8_t*>(bytes.data());
  const std::int64_t groups = format.elements / format.group;
  const auto unpack = [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t i = first; i < last; ++i) {
      format.unpack({source + (i * format.bytes)},
                    {all.codes + (i * format.elements * format.bits / 8), all.scales + (i * groups),
                     format.has_offsets ? all.offsets + (i * groups) : nullptr});
    }
  };
  cpu::parallel_ranges(element_count(shape) / format.elements, format.elements, unpack);
  return matrix;
}

}  // namespace

const BlockFormat* find_format(std::uint32_t type) {
  const auto* found = std::ranges::find(block_formats, type, &BlockFormat::type);
  return found != block_formats.end() ? found : nullptr;
}

const BlockFormat* find_format(std::string_view name) {
  const auto* found = std::ranges::find(block_formats, name, &BlockFormat::name);
  return found != block_formats.end() ? found : nullptr;
}

std::size_t stored_size(const BlockFormat& format, const Shape& shape) {
  if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % format.elements != 0) {
    fail("the shape {} does not end in whole blocks of {} elements", to_string(shape),
         format.elements);
  }
  return element_count(shape) / format.elements * format.bytes;
}

nn::PackedMatrix repack(const BlockFormat& format, Bytes bytes, const Shape& shape) {
  nn::PackedMatrix matrix = with_offsets(format, bytes, shape);
  if (!format.has_offsets) {
    if (has_half_scales(format)) matrix.scales = astype(matrix.scales, DType::float16);
    return matrix;
  }
  // A group with an offset but no scale gets one that is too small to change any element.
  constexpr float negligible = 0x1p-40F;
  const std::span scales(mutable_data<float>(matrix.scales), matrix.scales.size());
  for (float* offset = mutable_data<float>(matrix.zero_points); float& scale : scales) {
    if (scale == 0) scale = *offset * negligible;
    *offset = scale == 0 ? 0 : -*offset / scale;
    ++offset;
  }
  return matrix;
}

Tensor decode(const BlockFormat& format, Bytes bytes, const Shape& shape) {
  const nn::PackedMatrix groups = with_offsets(format, bytes, {1, element_count(shape)});
  const auto* const codes = mutable_data<std::uint8_t>(groups.bytes);
  const auto* const scales = mutable_data<float>(groups.scales);
  const auto* const offsets =
      format.has_offsets ? mutable_data<float>(groups.zero_points) : nullptr;
  Tensor result = allocate_tensor(shape, DType::float32);
  for (std::int64_t i = 0; float& element : std::span(mutable_data<float>(result), result.size())) {
    const int code = format.bits == 8 ? codes[i] : (codes[i / 2] >> (i % 2 * 4)) & 15;
    const std::int64_t group = i++ / format.group;
    element = offsets != nullptr
                  ? (static_cast<float>(code) * scales[group]) + offsets[group]
                  : static_cast<float>(code - (1 << (format.bits - 1))) * scales[group];
  }
  return result;
}

}  // namespace plait::gguf
