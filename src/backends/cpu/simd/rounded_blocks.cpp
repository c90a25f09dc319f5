// Rows that are rounded to 8-bit codes, block by block, times weights in blocks.
//
// A prepared row has its codes, and then a Header for each group of them that shares a scale. Where
// one mask takes the even codes of a word of weights, and another the odd ones, all even codes of
// the row come first.
#include <bit>
#include <utility>
#include <vector>

#include "backends/cpu/simd/blocks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rounded_blocks.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/blocks-inl.hpp"
#include "backends/cpu/simd/products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// How weights of `Bits` bits are multiplied. An x86 without an instruction for bytes multiplies
/// pairs, whose sums have twice their width. So nibbles take bytes, and bytes take 16-bit codes.
template <int Bits, bool InPairs>
struct Method {
  using Code = std::conditional_t<InPairs && Bits == 8, std::int16_t, std::int8_t>;
  static constexpr int bits = Bits;
  static constexpr int code_bits = 8 * sizeof(Code);
  /// The masks that a word of weights takes.
  static constexpr int parts = code_bits / Bits;
  static constexpr bool has_short_sums = InPairs && Bits == 4;
  /// The sums of a tile take most of these. Its totals stay in memory unless they fit too.
  static constexpr int registers_for_sums = HWY_ARCH_X86 && lanes < 16 ? 10 : 24;
  static constexpr int most_rows = std::min(registers_for_sums / 2, 6);
  static constexpr int vectors_in_a_line = 16 / lanes;

  /// Two sums of 16 bits hold 32 products of a nibble and a code.
  static std::int64_t group(const BlockPanel& p) {
    return has_short_sums ? std::int64_t{1} << group_bits(p) : p.block;
  }
  static std::int64_t groups_in_a_block(const BlockPanel& p) {
    return has_short_sums ? p.block >> group_bits(p) : 1;
  }
  static int group_bits(const BlockPanel& p) {
    return std::countr_zero<std::uint64_t>(p.block | 32);
  }
  static std::int64_t code_words(const BlockPanel& p) {
    return p.blocks * p.block * code_bits / 32;
  }

  static HWY_INLINE Vector weights(const std::uint32_t* words, int part) {
    constexpr std::uint32_t mask = Bits == 4 ? 0x0F0F0F0F : 0x00FF00FF;
    const auto word = hn::LoadU(d_words, words);
    if constexpr (parts == 1) return hn::BitCast(d, word);
    return hn::BitCast(
        d, hn::And(part == 0 ? word : hn::ShiftRight<Bits>(word), hn::Set(d_words, mask)));
  }
  static HWY_INLINE Vector add_products(Vector weights, Vector codes, Vector sum) {
    if constexpr (InPairs) return accumulate_pairs<code_bits>(weights, codes, sum);
    return accumulate<Product::bytes>(weights, codes, sum);
  }
  /// The word that a sum starts from, to come to `total` more.
  static std::uint32_t first_sum(std::int32_t total) {
    if (!has_short_sums) return total;
    return static_cast<std::uint16_t>(total / 2) |
           (static_cast<std::uint32_t>(total - (total / 2)) << 16);
  }
  static HWY_INLINE Vector to_floats(Vector sum) {
    return hn::ConvertTo(d, hn::BitCast(d_int, has_short_sums ? add_halves(sum) : sum));
  }
};

/// The floats of a Header. `start` holds the bits of the word that corrects for a single zero
/// point.
enum Header : std::uint8_t { scale, start, total, header_size };

template <class M>
std::int64_t rounded_row_size(const BlockPanel& p) {
  return M::code_words(p) + (p.blocks * M::groups_in_a_block(p) * header_size);
}
bool has_zero_table(const BlockPanel& p) { return p.zeros != nullptr || p.zero_codes != nullptr; }

template <class Code>
HWY_INLINE void deinterleave(const Code* pairs, std::int64_t count, Code* evens, Code* odds) {
  constexpr hn::ScalableTag<Code> d_codes;
  constexpr auto step = static_cast<std::int64_t>(hn::MaxLanes(d_codes));
  std::int64_t i = 0;
  for (; i + step <= count; i += step) {
    auto even = hn::Zero(d_codes);
    auto odd = even;
    hn::LoadInterleaved2(d_codes, pairs + (2 * i), even, odd);
    hn::StoreU(even, d_codes, evens + i);
    hn::StoreU(odd, d_codes, odds + i);
  }
  for (; i < count; ++i) {
    evens[i] = pairs[2 * i];
    odds[i] = pairs[(2 * i) + 1];
  }
}

template <class M>
HWY_FLATTEN void round_row(const BlockPanel& p, const float* row, std::int64_t depth,
                           float* prepared) {
  using Code = typename M::Code;
  constexpr float most_steps = 127;
  constexpr float least_magnitude = most_steps * std::numeric_limits<float>::min();
  constexpr hn::Rebind<Code, decltype(d)> d_codes;
  const std::int64_t length = p.blocks * p.block;
  const std::int64_t group = M::group(p);
  // Whole vectors are stored, so the last one may reach past the end.
  thread_local std::vector<Code> in_order;
  in_order.resize(length + lanes);
  Code* const codes = in_order.data();
  std::fill(codes + depth, codes + length, 0);
  const std::int32_t shift =
      subtracted_from_bytes - (has_zero_table(p) ? 0 : static_cast<std::int32_t>(p.zero));
  float* header = prepared + M::code_words(p);
  for (std::int64_t first = 0; first < length; first += group, header += header_size) {
    const std::int64_t count = std::clamp<std::int64_t>(depth - first, 0, group);
    // As integers, the magnitudes put NaN above all else, so that it reaches the scale.
    auto top = hn::Zero(d_int);
    for_each_vector(count, [&](auto part) HWY_ATTR {
      top = hn::Max(top, hn::BitCast(d_int, hn::Abs(part.load(row + first))));
    });
    const Vector largest = hn::BitCast(d, hn::MaxOfLanes(d_int, top));
    const Vector factor = hn::Div(all(most_steps), hn::Max(largest, all(least_magnitude)));
    auto sums = hn::Zero(d_int);
    for_each_vector(count, [&](auto part) HWY_ATTR {
      const auto steps = hn::NearestInt(hn::Mul(part.load(row + first), factor));
      sums = hn::Add(sums, steps);
      hn::StoreU(hn::DemoteTo(d_codes, steps), d_codes, codes + first + part.at);
    });
    const std::int32_t sum = hn::GetLane(hn::SumOfLanes(d_int, sums));
    header[scale] = hn::GetLane(largest) / most_steps;
    // The codes of a NaN are arbitrary, so this product may wrap around.
    header[start] = std::bit_cast<float>(M::first_sum(static_cast<std::int64_t>(sum) * shift));
    header[total] = static_cast<float>(sum) * header[scale];
  }
  auto* const stored = reinterpret_cast<Code*>(prepared);
  if constexpr (M::parts == 2) {
    deinterleave(codes, length / 2, stored, stored + (length / 2));
  } else {
    std::copy_n(codes, length, stored);
  }
}

/// Starts each total from what a table of zero points adds to it.
template <class M, int Rows>
HWY_FLATTEN void start_totals(const BlockPanel& p, const float* prepared, PanelSums results) {
  const std::int64_t row_step = rounded_row_size<M>(p);
  for (std::int64_t column = 0; column < p.width; column += lanes) {
    std::array<Vector, Rows> totals;
    totals.fill(all(0));
    const float* header = prepared + M::code_words(p);
    for (std::int64_t block = 0; has_zero_table(p) && block < p.blocks; ++block) {
      const Vector offset = hn::Mul(zeros_of(p, block, column), scales_of(p, block, column));
      for (std::int64_t i = 0; i < M::groups_in_a_block(p); ++i, header += header_size) {
        for (int r = 0; r < Rows; ++r)
          totals[r] = hn::NegMulAdd(offset, all(header[(r * row_step) + total]), totals[r]);
      }
    }
    for (int r = 0; r < Rows; ++r) hn::StoreU(totals[r], d, results.at(r, column));
  }
}

template <class M, int Rows, int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_rounded(const BlockPanel& p, const float* prepared,
                                               std::int64_t column, PanelSums results) {
  constexpr bool keeps_totals = Rows * Vectors * 2 <= M::registers_for_sums;
  const std::int64_t row_step = rounded_row_size<M>(p);
  const std::int64_t half_row = M::code_words(p) / 2;
  const std::int64_t group_words = M::group(p) * M::bits / 32;
  const std::int64_t groups_in_a_block = M::groups_in_a_block(p);
  const std::int64_t width = p.width;
  const auto place = [=](int i) { return results.at(i / Vectors, column + (i % Vectors * lanes)); };
  std::array<Vector, Rows * Vectors> totals;
  for (int i = 0; keeps_totals && i < Rows * Vectors; ++i) totals[i] = hn::LoadU(d, place(i));
  const std::uint32_t* words = p.words + column;
  const float* codes = prepared;
  const float* header = prepared + M::code_words(p);
  for (std::int64_t block = 0, group = 0; block < p.blocks; header += header_size) {
    std::array<Vector, Rows * Vectors> sums;
    HWY_UNROLL(24)
    for (int i = 0; i < Rows * Vectors; ++i)
      sums[i] = all(header[(i / Vectors * row_step) + start]);
    for (const float* end = codes + group_words; codes != end; ++codes, words += width) {
      for (int v = 0; v < Vectors; v += M::vectors_in_a_line) prefetch_after(words + (v * lanes));
      HWY_UNROLL(2)
      for (int part = 0; part < M::parts; ++part) {
        std::array<Vector, Vectors> weights;
        for (int v = 0; v < Vectors; ++v) weights[v] = M::weights(words + (v * lanes), part);
        HWY_UNROLL(24)
        for (int i = 0; i < Rows * Vectors; ++i) {
          const Vector code = all(codes[(i / Vectors * row_step) + (part * half_row)]);
          sums[i] = M::add_products(weights[i % Vectors], code, sums[i]);
        }
      }
    }
    std::array<Vector, Vectors> scales;
    for (int v = 0; v < Vectors; ++v) scales[v] = scales_of(p, block, column + (v * lanes));
    HWY_UNROLL(6)
    for (int r = 0; r < Rows; ++r) {
      const Vector step = all(header[(r * row_step) + scale]);
      for (int i = r * Vectors; i < (r + 1) * Vectors; ++i) {
        totals[i] = hn::MulAdd(hn::Mul(M::to_floats(sums[i]), step), scales[i % Vectors],
                               keeps_totals ? totals[i] : hn::LoadU(d, place(i)));
        if (!keeps_totals) hn::StoreU(totals[i], d, place(i));
      }
    }
    if (!M::has_short_sums || ++group == groups_in_a_block) {
      group = 0;
      ++block;
    }
  }
  for (int i = 0; keeps_totals && i < Rows * Vectors; ++i) hn::StoreU(totals[i], d, place(i));
}

template <class M, int Rows>
void multiply_rounded_rows(const BlockPanel& p, const float* prepared, PanelSums results) {
  start_totals<M, Rows>(p, prepared, results);
  for_each_tile<Rows>(p, [&](std::int64_t column, auto vectors) HWY_ATTR {
    multiply_rounded<M, Rows, vectors>(p, prepared, column, results);
  });
}

template <class M>
void multiply_any_rounded(const BlockPanel& p, const float* prepared, std::int64_t rows,
                          PanelSums results) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_rounded_rows<M, I + 1>...};
  }(std::make_integer_sequence<int, M::most_rows>{});
  kernels[rows - 1](p, prepared, results);
}

template <class M>
constexpr DirectKernel kernel_of{rounded_row_size<M>, round_row<M>, multiply_any_rounded<M>,
                                 M::most_rows};

std::optional<DirectKernel> describe_rounding(WeightFormat format) {
  const bool has_nibbles = format == WeightFormat::nibbles;
  if (has_byte_products())
    return has_nibbles ? kernel_of<Method<4, false>> : kernel_of<Method<8, false>>;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return has_nibbles ? kernel_of<Method<4, true>> : kernel_of<Method<8, true>>;
#else
  return std::nullopt;
#endif
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(describe_rounding);

std::optional<DirectKernel> rounding_kernel(WeightFormat format) {
  return HWY_DYNAMIC_DISPATCH(describe_rounding)(format);
}

}  // namespace plait::cpu::simd
#endif
