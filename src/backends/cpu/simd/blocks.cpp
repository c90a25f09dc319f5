// A code is masked where it lies in its half of a word, with no shift, and so comes out multiplied
// by a power of two. A prepared row is divided by the same powers. It ends with the sum of each
// block, which corrects for the zero point.
#include "backends/cpu/simd/blocks.hpp"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/blocks.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int half_word = 16;

/// Code `I` of each word, times 2 to the power of its position in its half.
template <int Bits, int I>
HWY_INLINE Vector masked_code(const std::uint32_t* words) {
  const auto all_codes = hn::BitCast(d_int, hn::LoadU(hn::RebindToUnsigned<decltype(d)>(), words));
  const auto half = Bits * I < half_word ? all_codes : hn::ShiftRight<half_word>(all_codes);
  return hn::ConvertTo(d,
                       hn::And(half, hn::Set(d_int, ((1 << Bits) - 1) << (Bits * I % half_word))));
}

HWY_INLINE Vector zeros_of(const BlockPanel& p, std::int64_t at) {
  return p.zeros != nullptr ? hn::LoadU(d, p.zeros + at) : all(p.zero);
}

template <int Bits>
HWY_FLATTEN void decode_as(const BlockPanel& given, float* weights) {
  constexpr int codes = 32 / Bits;
  const BlockPanel p = given;
  for (std::int64_t block = 0; block < p.blocks; ++block) {
    for (std::int64_t column = 0; column < p.width; column += lanes) {
      const Vector scale = hn::LoadU(d, p.scales + (block * p.width) + column);
      const Vector zero = zeros_of(p, (block * p.width) + column);
      for (std::int64_t k = block * p.block; k < (block + 1) * p.block; k += codes) {
        const std::uint32_t* const words = p.words + (k / codes * p.width) + column;
        unrolled<codes>([&](auto i) HWY_ATTR {
          const Vector code = masked_code<Bits, i>(words);
          const Vector steps = hn::MulSub(code, all(1.0F / (1 << (Bits * i % half_word))), zero);
          hn::StoreU(hn::Mul(steps, scale), d, weights + ((k + i) * p.width) + column);
        });
      }
    }
  }
}

template <int Bits, int Rows, int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_as(const BlockPanel& given, const float* prepared,
                                          std::int64_t column, float* results) {
  constexpr int codes = 32 / Bits;
  // With few sums, two sets of them hide the latency of a multiply-add.
  constexpr int ways = Rows * Vectors < 8 ? 2 : 1;
  // In bytes: a few cache lines more than arrive in the time of one trip to memory.
  constexpr std::int64_t prefetched = 2048;
  const BlockPanel p = given;
  const std::int64_t depth = p.blocks * p.block;
  const std::int64_t row_step = depth + p.blocks;
  const auto each = [&](const auto& body) HWY_ATTR {
    unrolled<Rows>([&](auto r)
                       HWY_ATTR { unrolled<Vectors>([&](auto v) HWY_ATTR { body(r, v); }); });
  };
  std::array<std::array<Vector, Vectors>, Rows> totals;
  each([&](int r, int v) HWY_ATTR { totals[r][v] = all(0); });
  const std::uint32_t* words = p.words + column;
  for (std::int64_t block = 0; block < p.blocks; ++block) {
    std::array<std::array<std::array<Vector, ways>, Vectors>, Rows> sums;
    each([&](int r, int v) HWY_ATTR { sums[r][v].fill(all(0)); });
    for (std::int64_t k = block * p.block; k < (block + 1) * p.block;
         k += codes, words += p.width) {
      unrolled<Vectors>([&](auto v) HWY_ATTR {
        __builtin_prefetch(reinterpret_cast<const std::byte*>(words + (v * lanes)) + prefetched);
        unrolled<codes>([&](auto i) HWY_ATTR {
          const Vector code = masked_code<Bits, i>(words + (v * lanes));
          unrolled<Rows>([&](auto r) HWY_ATTR {
            Vector& sum = sums[r][v][i % ways];
            sum = hn::MulAdd(all(prepared[(r * row_step) + k + i]), code, sum);
          });
        });
      });
    }
    each([&](int r, int v) HWY_ATTR {
      const std::int64_t at = (block * p.width) + column + (v * lanes);
      const Vector sum = ways == 1 ? sums[r][v][0] : hn::Add(sums[r][v].front(), sums[r][v].back());
      const Vector centred =
          hn::NegMulAdd(zeros_of(p, at), all(prepared[(r * row_step) + depth + block]), sum);
      totals[r][v] = hn::MulAdd(centred, hn::LoadU(d, p.scales + at), totals[r][v]);
    });
  }
  each([&](int r, int v) HWY_ATTR {
    hn::StoreU(totals[r][v], d, results + (r * p.width) + column + (v * lanes));
  });
}

template <int Bits, int Rows>
void multiply_rows(const BlockPanel& p, const float* prepared, float* results) {
  // The sums and the totals take about half of the registers each.
  constexpr int most = Rows > 2 || lanes < 16 ? 2 : 4;
  std::int64_t column = 0;
  for (; column + (most * lanes) <= p.width; column += most * lanes)
    multiply_as<Bits, Rows, most>(p, prepared, column, results);
  for (; column < p.width; column += lanes)
    multiply_as<Bits, Rows, 1>(p, prepared, column, results);
}

void multiply_any(const BlockPanel& p, const float* prepared, std::int64_t rows, float* results) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_rows<4, I + 1>..., multiply_rows<8, I + 1>...};
  }(std::make_integer_sequence<int, most_panel_rows>{});
  kernels[(p.bits == 4 ? 0 : most_panel_rows) + rows - 1](p, prepared, results);
}

void decode_any(const BlockPanel& p, float* weights) {
  p.bits == 4 ? decode_as<4>(p, weights) : decode_as<8>(p, weights);
}

HWY_FLATTEN void prepare(const BlockPanel& p, const float* row, std::int64_t depth,
                         float* prepared) {
  // Its length is a multiple of any vector's, and of the pattern's.
  constexpr int period = 16;
  std::array<float, period> factors;
  for (int i = 0; i < period; ++i)
    factors[i] = 1.0F / static_cast<float>(1 << (p.bits * i % half_word));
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

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(decode_any);
HWY_EXPORT(prepare);
HWY_EXPORT(multiply_any);

void decode_panel(const BlockPanel& panel, float* weights) {
  HWY_DYNAMIC_DISPATCH(decode_any)(panel, weights);
}

void prepare_row(const BlockPanel& panel, const float* row, std::int64_t depth, float* prepared) {
  HWY_DYNAMIC_DISPATCH(prepare)(panel, row, depth, prepared);
}

void multiply_panel(const BlockPanel& panel, const float* prepared, std::int64_t rows,
                    std::int64_t columns, const Finish& finish, float* c, std::int64_t c_step) {
  constexpr std::int64_t widest = 64;
  std::array<float, most_panel_rows * widest> sums;
  HWY_DYNAMIC_DISPATCH(multiply_any)(panel, prepared, rows, sums.data());
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j)
      c[(i * c_step) + j] = finish.at(i, j).apply(sums[(i * panel.width) + j]);
  }
}

}  // namespace plait::cpu::simd
#endif
