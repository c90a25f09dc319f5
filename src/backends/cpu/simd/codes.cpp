#include "backends/cpu/simd/codes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/codes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// Adding this rounds a small number to an integer, which is then in the low bits.
constexpr float rounder = 0x1.8p23F;

HWY_INLINE auto as_integers(Vector x) { return hn::BitCast(d_int, x); }

template <class Part>
HWY_INLINE Vector load_columns(const Columns& x, Part part) {
  return x.varies ? part.load(x.values) : all(*x.values);
}

/// A row of a panel. Each step is applied to all its vectors before the next step, since the
/// processor does not look far enough ahead to overlap their long chains by itself.
template <int Vectors>
struct Row {
  Partial last;

  HWY_INLINE void each(const auto& body) const {
    unrolled<Vectors - 1>([&](auto v) HWY_ATTR { body(v, Whole{v * lanes}); });
    body(Vectors - 1, last);
  }
  template <class Body>
  HWY_INLINE std::array<Vector, Vectors> map(const Body& body) const {
    std::array<Vector, Vectors> results;
    each([&](int v, auto part) HWY_ATTR { results[v] = body(v, part); });
    return results;
  }
};

/// Rounds numbers to codes around a zero point, within bounds that are codes.
struct Rounding {
  float lowest;
  float highest;
  float zero;

  /// Each code minus the zero point, plus `rounder`.
  template <int Vectors>
  HWY_INLINE auto steps(Row<Vectors> row, std::array<Vector, Vectors> y) const {
    y = row.map([&](int v, auto) HWY_ATTR { return hn::Max(y[v], all(lowest - zero)); });
    y = row.map([&](int v, auto) HWY_ATTR { return hn::Min(y[v], all(highest - zero)); });
    return row.map([&](int v, auto) HWY_ATTR { return hn::Add(y[v], all(rounder)); });
  }

  template <int Vectors>
  HWY_INLINE void store(Row<Vectors> row, std::array<Vector, Vectors> y,
                        std::uint8_t* codes) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    // Highway cannot narrow four vectors at once. These instructions saturate.
    y = row.map([&](int v, auto) HWY_ATTR { return hn::Min(all(highest - zero), y[v]); });
    const auto halves = [&](int v) HWY_ATTR {
      return _mm512_adds_epi16(
          _mm512_packs_epi32(_mm512_cvtps_epi32(y[std::min(v, Vectors - 1)].raw),
                             _mm512_cvtps_epi32(y[std::min(v + 1, Vectors - 1)].raw)),
          _mm512_set1_epi16(static_cast<std::int16_t>(zero)));
    };
    const __m512i bytes =
        _mm512_max_epu8(_mm512_packus_epi16(halves(0), halves(Vectors > 2 ? 2 : 0)),
                        _mm512_set1_epi8(static_cast<char>(static_cast<int>(lowest))));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m512i ordered = _mm512_permutexvar_epi32(order, bytes);
    const std::uint64_t mask = _bzhi_u64(~0ULL, row.last.at + row.last.count);
    // A store that crosses a cache line is slow, even where it is masked.
    if constexpr (Vectors == 1) _mm_mask_storeu_epi8(codes, mask, _mm512_castsi512_si128(ordered));
    if constexpr (Vectors == 2)
      _mm256_mask_storeu_epi8(codes, mask, _mm512_castsi512_si256(ordered));
    if constexpr (Vectors > 2) _mm512_mask_storeu_epi8(codes, mask, ordered);
#else
    y = steps<Vectors>(row, y);
    row.each([&](int v, auto part) HWY_ATTR {
      store_low_bytes(hn::Add(as_integers(y[v]), hn::Set(d_int, static_cast<int>(zero))), part,
                      codes);
    });
#endif
  }
};

/// What belongs to a column stays in registers, and each row is written in one piece.
template <class Result, bool AddsCodes, int Vectors>
HWY_NOINLINE HWY_FLATTEN void finish_rows(const Sums& given, std::byte* results,
                                          std::int64_t step) {
  const Sums s = given;
  const Row<Vectors> row{{(Vectors - 1) * lanes, s.columns - ((Vectors - 1) * lanes)}};
  const auto of = [&](const Columns& x) HWY_ATTR {
    return row.map([&](int, auto part) HWY_ATTR { return load_columns(x, part); });
  };
  const std::array start = row.map([&](int, auto part) HWY_ATTR {
    const Vector sums = part.load(reinterpret_cast<const float*>(s.filter_sums));
    return hn::BitCast(d, hn::Mul(as_integers(sums), hn::Set(d_int, s.a_zero)));
  });
  const std::array bias = of(s.bias);
  const std::array scale = of(s.scale);
  const std::array shift = of(s.shift);
  const Rounding own{s.finish.lowest, s.finish.highest, s.result_zero};
  for (std::int64_t i = 0; i < s.rows; ++i) {
    Result* const line = reinterpret_cast<Result*>(results) + (i * step);
    std::array y = row.map([&](int v, auto part) HWY_ATTR {
      return hn::BitCast(
          d, hn::Sub(hn::LoadU(d_int, s.first + (i * s.step) + part.at), as_integers(start[v])));
    });
    if constexpr (std::is_same_v<Result, std::int32_t>) {
      row.each([&](int v, auto part)
                   HWY_ATTR { part.store(y[v], reinterpret_cast<float*>(line)); });
      continue;
    }
    y = row.map([&](int v, auto) HWY_ATTR { return hn::ConvertTo(d, as_integers(y[v])); });
    y = row.map([&](int v, auto) HWY_ATTR { return hn::Add(y[v], bias[v]); });
    y = row.map([&](int v, auto) HWY_ATTR { return hn::MulAdd(y[v], scale[v], shift[v]); });
    if constexpr (std::is_same_v<Result, float>) {
      const Finish finish = s.finish.at(i, 0);
      row.each([&](int v, auto part) HWY_ATTR { part.store(finished(y[v], finish, part), line); });
    } else if constexpr (AddsCodes) {
      const std::array other = row.map([&](int, auto part) HWY_ATTR {
        return hn::Mul(
            hn::Sub(load_bytes(part, s.residual + (i * s.residual_step)), all(s.sum.residual_zero)),
            all(s.sum.other));
      });
      y = own.steps<Vectors>(row, y);
      y = row.map([&](int v, auto) HWY_ATTR { return hn::Sub(y[v], all(rounder)); });
      y = row.map([&](int v, auto) HWY_ATTR { return hn::MulAdd(y[v], all(s.sum.own), other[v]); });
      Rounding{s.sum.lowest, s.sum.highest, s.sum.zero}.store<Vectors>(row, y, line);
    } else if constexpr (std::is_same_v<Result, std::uint8_t>) {
      own.store<Vectors>(row, y, line);
    }
  }
}

template <class Result, bool AddsCodes = false>
constexpr std::array finishers{finish_rows<Result, AddsCodes, 1>, finish_rows<Result, AddsCodes, 2>,
                               finish_rows<Result, AddsCodes, 3>,
                               finish_rows<Result, AddsCodes, 4>};

void finish_any(const Sums& sums, DType dtype, std::byte* results, std::int64_t step) {
  const auto& for_codes =
      sums.residual != nullptr ? finishers<std::uint8_t, true> : finishers<std::uint8_t>;
  const auto& for_others = dtype == DType::int32 ? finishers<std::int32_t> : finishers<float>;
  (dtype == DType::uint8 ? for_codes : for_others)[(sums.columns - 1) / lanes](sums, results, step);
}

HWY_FLATTEN void subtract_zeros(const Sums& s, Columns b_zero, const InputSums& inputs) {
  for_each_vector(s.columns, [&](auto part) HWY_ATTR {
    const auto zero = hn::ConvertTo(d_int, load_columns(b_zero, part));
    for (std::int64_t row = 0; row < s.rows; ++row) {
      const std::int32_t* const own = inputs.first + (row * inputs.step);
      const auto total = inputs.by_column ? hn::LoadU(d_int, own + part.at) : hn::Set(d_int, *own);
      const auto excess = hn::Mul(zero, hn::Sub(total, hn::Set(d_int, inputs.neutral)));
      std::int32_t* const sums = s.first + (row * s.step) + part.at;
      hn::StoreU(hn::Sub(hn::LoadU(d_int, sums), excess), d_int, sums);
    }
  });
}

constexpr hn::ScalableTag<std::uint8_t> d_bytes;
constexpr std::int64_t byte_lanes = hn::MaxLanes(d_bytes);

void interleave(const std::array<const std::uint8_t*, 4>& sources, std::uint8_t* words,
                std::int64_t count) {
  const auto [a, b, c, e] = sources;
  for (std::int64_t i = 0; i < count && count < byte_lanes; ++i)
    std::ranges::copy(std::array{a[i], b[i], c[i], e[i]}, words + (4 * i));
  for (std::int64_t i = 0; i < count && count >= byte_lanes; i += byte_lanes) {
    // The last vector overlaps the one before it.
    const std::int64_t at = std::min(i, count - byte_lanes);
    hn::StoreInterleaved4(hn::LoadU(d_bytes, a + at), hn::LoadU(d_bytes, b + at),
                          hn::LoadU(d_bytes, c + at), hn::LoadU(d_bytes, e + at), d_bytes,
                          words + (4 * at));
  }
}

void largest(std::span<const std::uint8_t* const> sources, std::uint8_t* results,
             std::int64_t count) {
  for (std::int64_t at = 0; at < count; at += byte_lanes) {
    const std::int64_t length = std::min(byte_lanes, count - at);
    auto best = hn::Zero(d_bytes);
    for (const std::uint8_t* source : sources)
      best = hn::Max(best, load_some(d_bytes, source + at, length));
    store_some(d_bytes, best, results + at, length);
  }
}

void look_up_all(const std::uint8_t* codes, const std::uint8_t* table, std::uint8_t* results,
                 std::int64_t count) {
  std::int64_t done = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // Highway has no lookup in so large a table. Each instruction takes half of it.
  constexpr std::int64_t width = 64;
  const auto in_half = [](__m512i indices, const std::uint8_t* half) HWY_ATTR {
    asm("vpermi2b %2, %1, %0"
        : "+v"(indices)
        : "v"(_mm512_loadu_si512(half)), "v"(_mm512_loadu_si512(half + width)));
    return indices;
  };
  for (const bool can = __builtin_cpu_supports("avx512vbmi"); can && done + width <= count;
       done += width) {
    const __m512i x = _mm512_loadu_si512(codes + done);
    _mm512_storeu_si512(results + done,
                        _mm512_mask_blend_epi8(_mm512_movepi8_mask(x), in_half(x, table),
                                               in_half(x, table + (2 * width))));
  }
#endif
  std::transform(codes + done, codes + count, results + done,
                 [table](std::uint8_t code) { return table[code]; });
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(finish_any);
HWY_EXPORT(subtract_zeros);
HWY_EXPORT(interleave);
HWY_EXPORT(largest);
HWY_EXPORT(look_up_all);

void finish_sums(const Sums& sums, DType dtype, std::byte* results, std::int64_t step) {
  HWY_DYNAMIC_DISPATCH(finish_any)(sums, dtype, results, step);
}

void subtract_zero_points(const Sums& sums, Columns b_zero, const InputSums& inputs) {
  HWY_DYNAMIC_DISPATCH(subtract_zeros)(sums, b_zero, inputs);
}

void interleave_codes(const std::array<const std::uint8_t*, 4>& sources, std::uint8_t* words,
                      std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(interleave)(sources, words, count);
}

void largest_codes(std::span<const std::uint8_t* const> sources, std::uint8_t* results,
                   std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(largest)(sources, results, count);
}

void look_up(const std::uint8_t* codes, const std::uint8_t* table, std::uint8_t* results,
             std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(look_up_all)(codes, table, results, count);
}

}  // namespace plait::cpu::simd
#endif
