// A code is masked where it lies in its half of a word, with no shift, and so comes out multiplied
// by a power of two. A prepared row is divided by the same powers. It ends with the sum of each
// block, which corrects for the zero point.
#include "backends/cpu/simd/blocks.hpp"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/blocks.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int half_word = 16;
constexpr int most_exact_rows = 4;

constexpr bool has_codes(WeightFormat format) { return bits_of(format) < half_word; }

/// Term `I` of each word. A code comes times 2 to the power of its position in its half.
template <WeightFormat Format, int I>
HWY_INLINE Vector term_of(const std::uint32_t* words) {
  constexpr int bits = bits_of(Format);
  const auto whole = hn::LoadU(d_words, words);
  const auto half = bits * I < half_word ? whole : hn::ShiftRight<half_word>(whole);
  if constexpr (Format == WeightFormat::bfloat16) {
    return hn::BitCast(d, I == 0 ? hn::ShiftLeft<half_word>(whole)
                                 : hn::And(whole, hn::Set(d_words, 0xFFFF0000U)));
  } else if constexpr (Format == WeightFormat::float16) {
    return from_low_float16(half);
  } else {
    const auto mask = hn::Set(d_words, ((1U << bits) - 1) << (bits * I % half_word));
    return hn::ConvertTo(d, hn::BitCast(d_int, hn::And(half, mask)));
  }
}

template <WeightFormat Format>
HWY_FLATTEN void decode_as(const BlockPanel& given, std::int64_t first, std::int64_t count,
                           float* weights) {
  constexpr int bits = bits_of(Format);
  constexpr int terms = 32 / bits;
  const BlockPanel p = given;
  for (std::int64_t block = first; block < first + count; ++block, weights += p.block * p.width) {
    for (std::int64_t column = 0; column < p.width; column += lanes) {
      const Vector scale = has_codes(Format) ? scales_of(p, block, column) : all(1);
      const Vector zero = zeros_of(p, block, column);
      const std::uint32_t* words = p.words + (block * p.block / terms * p.width) + column;
      for (std::int64_t k = 0; k < p.block; k += terms, words += p.width) {
        unrolled<terms>([&](auto i) HWY_ATTR {
          Vector weight = term_of<Format, i>(words);
          if constexpr (has_codes(Format))
            weight =
                hn::Mul(hn::MulSub(weight, all(1.0F / (1 << (bits * i % half_word))), zero), scale);
          hn::StoreU(weight, d, weights + ((k + i) * p.width) + column);
        });
      }
    }
  }
}

void decode_any(const BlockPanel& p, std::int64_t first, std::int64_t count, float* weights) {
  using enum WeightFormat;
  static constexpr std::array decoders{decode_as<nibbles>, decode_as<bytes>, decode_as<float16>,
                                       decode_as<bfloat16>};
  decoders[static_cast<std::size_t>(p.format)](p, first, count, weights);
}

std::int64_t exact_row_size(const BlockPanel& p) { return p.blocks * (p.block + 1); }

template <WeightFormat Format, int Rows, int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_exactly(const BlockPanel& p, const float* prepared,
                                               std::int64_t column, PanelSums results) {
  constexpr int terms = 32 / bits_of(Format);
  // With few sums, two sets of them hide the latency of a multiply-add.
  constexpr int ways = Rows * Vectors < 8 ? 2 : 1;
  const std::int64_t depth = p.blocks * p.block;
  const std::int64_t row_step = exact_row_size(p);
  std::array<std::array<Vector, Vectors>, Rows> totals;
  each_in_tile<Rows, Vectors>([&](int r, int v) HWY_ATTR { totals[r][v] = all(0); });
  const std::uint32_t* words = p.words + column;
  for (std::int64_t block = 0; block < p.blocks; ++block) {
    std::array<std::array<std::array<Vector, ways>, Vectors>, Rows> sums;
    each_in_tile<Rows, Vectors>([&](int r, int v) HWY_ATTR { sums[r][v].fill(all(0)); });
    for (std::int64_t k = block * p.block; k < (block + 1) * p.block;
         k += terms, words += p.width) {
      unrolled<Vectors>([&](auto v) HWY_ATTR {
        prefetch_after(words + (v * lanes));
        unrolled<terms>([&](auto i) HWY_ATTR {
          const Vector term = term_of<Format, i>(words + (v * lanes));
          unrolled<Rows>([&](auto r) HWY_ATTR {
            Vector& sum = sums[r][v][i % ways];
            sum = hn::MulAdd(all(prepared[(r * row_step) + k + i]), term, sum);
          });
        });
      });
    }
    each_in_tile<Rows, Vectors>([&](int r, int v) HWY_ATTR {
      const std::int64_t at = column + (v * lanes);
      const Vector sum = ways == 1 ? sums[r][v][0] : hn::Add(sums[r][v].front(), sums[r][v].back());
      if constexpr (has_codes(Format)) {
        const Vector centred = hn::NegMulAdd(zeros_of(p, block, at),
                                             all(prepared[(r * row_step) + depth + block]), sum);
        totals[r][v] = hn::MulAdd(centred, scales_of(p, block, at), totals[r][v]);
      } else {
        totals[r][v] = hn::Add(totals[r][v], sum);
      }
    });
  }
  each_in_tile<Rows, Vectors>([&](int r, int v) HWY_ATTR {
    hn::StoreU(totals[r][v], d, results.at(r, column + (v * lanes)));
  });
}

template <WeightFormat Format, int Rows>
void multiply_rows(const BlockPanel& p, const float* prepared, PanelSums results) {
  for_each_tile<Rows>(p, [&](std::int64_t column, auto vectors) HWY_ATTR {
    multiply_exactly<Format, Rows, vectors>(p, prepared, column, results);
  });
}

void multiply_any(const BlockPanel& p, const float* prepared, std::int64_t rows,
                  PanelSums results) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{
        multiply_rows<WeightFormat{I / most_exact_rows}, (I % most_exact_rows) + 1>...};
  }(std::make_integer_sequence<int, 4 * most_exact_rows>{});
  kernels[(static_cast<int>(p.format) * most_exact_rows) + rows - 1](p, prepared, results);
}

HWY_FLATTEN void prepare(const BlockPanel& p, const float* row, std::int64_t depth,
                         float* prepared) {
  // Its length is a multiple of any vector's, and of the pattern's.
  constexpr int period = 16;
  std::array<float, period> factors;
  for (int i = 0; i < period; ++i)
    factors[i] = 1.0F / static_cast<float>(1 << (bits_of(p.format) * i % half_word));
  std::fill(prepared + depth, prepared + (p.blocks * p.block), 0.0F);
  for (std::int64_t block = 0; block < p.blocks; ++block) {
    const std::int64_t first = block * p.block;
    Vector sum = all(0);
    for_each_vector(std::min(p.block, depth - first), [&](auto part) HWY_ATTR {
      const Vector x = part.load(row + first);
      sum = hn::Add(sum, x);
      part.store(hn::Mul(x, hn::LoadU(d, factors.data() + (part.at % period))), prepared + first);
    });
    prepared[(p.blocks * p.block) + block] = sum_of(sum);
  }
}

DirectKernel describe_exact() { return {exact_row_size, prepare, multiply_any, most_exact_rows}; }

bool converts_float16() { return has_float16; }

HWY_FLATTEN void store_finished(const float* sums, std::int64_t step, std::int64_t rows,
                                std::int64_t columns, const Finish& finish, float* c,
                                std::int64_t c_step) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const Finish own = finish.at(row, 0);
    for_each_vector(columns, [&](auto part) HWY_ATTR {
      part.store(finished(part.load(sums + (row * step)), own, part), c + (row * c_step));
    });
  }
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(decode_any);
HWY_EXPORT(describe_exact);
HWY_EXPORT(store_finished);
HWY_EXPORT(converts_float16);

bool decodes_float16() { return HWY_DYNAMIC_DISPATCH(converts_float16)(); }

void decode_blocks(const BlockPanel& panel, std::int64_t first, std::int64_t count,
                   float* weights) {
  HWY_DYNAMIC_DISPATCH(decode_any)(panel, first, count, weights);
}

DirectKernel exact_kernel() { return HWY_DYNAMIC_DISPATCH(describe_exact)(); }

void store_sums(const float* sums, std::int64_t step, std::int64_t rows, std::int64_t columns,
                const Finish& finish, float* c, std::int64_t c_step) {
  HWY_DYNAMIC_DISPATCH(store_finished)(sums, step, rows, columns, finish, c, c_step);
}

}  // namespace plait::cpu::simd
#endif
