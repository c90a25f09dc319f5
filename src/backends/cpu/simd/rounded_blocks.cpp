// Rows that are rounded to 8-bit codes, block by block, times weights in blocks.
//
// A prepared row has its codes, and then a Header for each block. One mask takes the even codes of
// a word of nibbles, and another the odd ones, so for those all even codes of the row come first.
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

/// Two sets of sums for two vectors, and their operands, then fill the registers.
constexpr int most_rounded_rows = HWY_ARCH_X86 && lanes < 16 ? 3 : 6;

/// The floats of a Header. `start` holds the bits of the int32 that corrects for a single zero
/// point.
enum Header : std::uint8_t { scale, start, total, header_size };

std::int64_t words_in_a_row(const BlockPanel& p) { return p.blocks * p.block / 4; }
std::int64_t rounded_row_size(const BlockPanel& p) {
  return words_in_a_row(p) + (p.blocks * header_size);
}
bool has_zero_table(const BlockPanel& p) { return p.zeros != nullptr || p.zero_codes != nullptr; }

HWY_FLATTEN void round_row(const BlockPanel& p, const float* row, std::int64_t depth,
                           float* prepared) {
  constexpr float most_steps = 127;
  const std::int64_t length = p.blocks * p.block;
  auto* const bytes = reinterpret_cast<std::uint8_t*>(prepared);
  thread_local std::vector<std::uint8_t> in_order;
  const bool has_nibbles = p.format == WeightFormat::nibbles;
  if (has_nibbles) in_order.resize(length);
  std::uint8_t* const codes = has_nibbles ? in_order.data() : bytes;
  std::fill(codes + depth, codes + length, 0);
  const std::int32_t shift =
      subtracted_from_bytes - (has_zero_table(p) ? 0 : static_cast<std::int32_t>(p.zero));
  for (std::int64_t block = 0; block < p.blocks; ++block) {
    const std::int64_t first = block * p.block;
    const std::int64_t count = std::min(p.block, depth - first);
    // As integers, the magnitudes put NaN above all else, so that it reaches the scale.
    auto top = hn::Zero(d_int);
    for_each_vector(count, [&](auto part) HWY_ATTR {
      top = hn::Max(top, hn::BitCast(d_int, hn::Abs(part.load(row + first))));
    });
    const Vector largest = hn::BitCast(d, hn::MaxOfLanes(d_int, top));
    const Vector step = hn::Div(largest, all(most_steps));
    const Vector divisor = hn::Max(step, all(std::numeric_limits<float>::min()));
    auto sums = hn::Zero(d_int);
    for_each_vector(count, [&](auto part) HWY_ATTR {
      const auto steps = hn::NearestInt(hn::Div(part.load(row + first), divisor));
      sums = hn::Add(sums, steps);
      store_low_bytes(steps, part, codes + first);
    });
    sums = hn::SumOfLanes(d_int, sums);
    float* const header = prepared + words_in_a_row(p) + (block * header_size);
    header[scale] = hn::GetLane(step);
    header[start] = hn::GetLane(hn::BitCast(d, hn::Mul(sums, hn::Set(d_int, shift))));
    header[total] = hn::GetLane(hn::Mul(hn::ConvertTo(d, sums), step));
  }
  for (std::int64_t i = 0; has_nibbles && i < length / 2; ++i) {
    bytes[i] = codes[2 * i];
    bytes[(length / 2) + i] = codes[(2 * i) + 1];
  }
}

template <int Bits, int Rows, int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_rounded(const BlockPanel& given, const float* prepared,
                                               std::int64_t column, float* results) {
  const BlockPanel p = given;
  const std::int64_t row_step = rounded_row_size(p);
  const std::int64_t half_row = words_in_a_row(p) / 2;
  const std::int64_t block_words = p.block * Bits / 32;
  std::array<std::array<Vector, Vectors>, Rows> totals;
  each_in_tile<Rows, Vectors>([&](int r, int v) HWY_ATTR { totals[r][v] = all(0); });
  const std::uint32_t* words = p.words + column;
  const float* codes = prepared;
  const float* header = prepared + words_in_a_row(p);
  for (std::int64_t block = 0; block < p.blocks; ++block, header += header_size) {
    std::array<std::array<Vector, Vectors>, Rows> sums;
    each_in_tile<Rows, Vectors>([&](int r, int v)
                                    HWY_ATTR { sums[r][v] = all(header[(r * row_step) + start]); });
    for (const float* end = codes + block_words; codes != end; ++codes, words += p.width) {
      unrolled<8 / Bits>([&](auto half) HWY_ATTR {
        std::array<Vector, Vectors> weights;
        unrolled<Vectors>([&](auto v) HWY_ATTR {
          if (half == 0) prefetch_after(words + (v * lanes));
          const auto word = hn::ShiftRight<4 * half>(hn::LoadU(d_words, words + (v * lanes)));
          weights[v] =
              hn::BitCast(d, Bits == 8 ? word : hn::And(word, hn::Set(d_words, 0x0F0F0F0F)));
        });
        each_in_tile<Rows, Vectors>([&](int r, int v) HWY_ATTR {
          sums[r][v] = accumulate<Product::bytes>(
              weights[v], all(codes[(r * row_step) + (half * half_row)]), sums[r][v]);
        });
      });
    }
    const auto scales = [&](int v) HWY_ATTR {
      return hn::LoadU(d, p.scales + (block * p.width) + column + (v * lanes));
    };
    each_in_tile<Rows, Vectors>([&](int r, int v) HWY_ATTR {
      const Vector sum = hn::Mul(hn::ConvertTo(d, hn::BitCast(d_int, sums[r][v])),
                                 all(header[(r * row_step) + scale]));
      totals[r][v] = hn::MulAdd(sum, scales(v), totals[r][v]);
    });
    if (!has_zero_table(p)) continue;
    unrolled<Vectors>([&](auto v) HWY_ATTR {
      const Vector offset = hn::Mul(zeros_of(p, block, column + (v * lanes)), scales(v));
      unrolled<Rows>([&](auto r) HWY_ATTR {
        totals[r][v] = hn::NegMulAdd(offset, all(header[(r * row_step) + total]), totals[r][v]);
      });
    });
  }
  each_in_tile<Rows, Vectors>([&](int r, int v) HWY_ATTR {
    hn::StoreU(totals[r][v], d, results + (r * p.width) + column + (v * lanes));
  });
}

template <int Bits, int Rows>
void multiply_rounded_rows(const BlockPanel& p, const float* prepared, float* results) {
  for_each_tile<Rows>(p, [&](std::int64_t column, auto vectors) HWY_ATTR {
    multiply_rounded<Bits, Rows, vectors>(p, prepared, column, results);
  });
}

void multiply_any_rounded(const BlockPanel& p, const float* prepared, std::int64_t rows,
                          float* results) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_rounded_rows<4, I + 1>..., multiply_rounded_rows<8, I + 1>...};
  }(std::make_integer_sequence<int, most_rounded_rows>{});
  kernels[(p.format == WeightFormat::nibbles ? 0 : most_rounded_rows) + rows - 1](p, prepared,
                                                                                  results);
}

std::optional<DirectKernel> describe_rounding() {
  if (!has_byte_products()) return std::nullopt;
  return DirectKernel{rounded_row_size, round_row, multiply_any_rounded, most_rounded_rows};
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(describe_rounding);

std::optional<DirectKernel> rounding_kernel() { return HWY_DYNAMIC_DISPATCH(describe_rounding)(); }

}  // namespace plait::cpu::simd
#endif
