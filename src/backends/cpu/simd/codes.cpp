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

HWY_INLINE Vector rounded(Vector x, Vector lowest, Vector highest) {
  return hn::Add(hn::Min(hn::Max(x, lowest), highest), all(rounder));
}

/// Finishes one vector of columns in all rows, so that what belongs to a column stays in registers.
template <class Result, bool AreIntegers, class Part>
HWY_INLINE void finish_columns(const Sums& given, Part part, Result* results, std::int64_t step) {
  const Sums s = given;
  const auto of = [&](const Columns& x)
                      HWY_ATTR { return x.varies ? part.load(x.values) : all(*x.values); };
  const auto as_integers = [](Vector x) HWY_ATTR { return hn::BitCast(d_int, x); };
  auto start = hn::Zero(d_int);
  if constexpr (AreIntegers)
    start = hn::Mul(as_integers(part.load(reinterpret_cast<const float*>(s.filter_sums))),
                    hn::Set(d_int, s.a_zero));
  const auto b_zero = hn::ConvertTo(d_int, of(s.b_zero));
  const Vector bias = of(s.bias);
  const Vector scale = of(s.scale);
  const Vector shift = of(s.shift);
  const float zero = std::is_same_v<Result, float> ? 0 : s.result_zero;
  const Vector lowest = all(s.finish.lowest - zero);
  const Vector highest = all(s.finish.highest - zero);
  const auto last_zero =
      hn::Set(d_int, static_cast<int>(s.residual != nullptr ? s.sum.zero : zero));
  for (std::int64_t row = 0; row < s.rows; ++row) {
    Vector y = part.load(s.first + (row * s.step));
    Result* const line = results + (row * step);
    if constexpr (AreIntegers) {
      auto sum = hn::Sub(as_integers(y), start);
      if (s.row_sums != nullptr)
        sum = hn::Sub(sum, hn::Mul(b_zero, hn::Set(d_int, s.row_sums[row])));
      y = std::is_same_v<Result, std::int32_t> ? hn::BitCast(d, sum) : hn::ConvertTo(d, sum);
    } else if constexpr (std::is_same_v<Result, std::int32_t>) {
      y = hn::BitCast(d, hn::ConvertTo(d_int, y));
    }
    if constexpr (std::is_same_v<Result, std::int32_t>) {
      part.store(y, reinterpret_cast<float*>(line));
      continue;
    }
    y = hn::MulAdd(hn::Add(y, bias), scale, shift);
    if constexpr (std::is_same_v<Result, float>) {
      if (s.finish.bias != nullptr) y = hn::Add(y, part.load(s.finish.bias));
      if (s.finish.residual != nullptr)
        y = hn::Add(y, part.load(s.finish.residual + (row * s.finish.residual_step)));
      part.store(at_most(at_least(y, lowest), highest), line);
    } else if constexpr (std::is_same_v<Result, std::uint8_t>) {
      y = rounded(y, lowest, highest);
      if (s.residual != nullptr) {
        const Vector other = hn::Sub(load_bytes(part, s.residual + (row * s.residual_step)),
                                     all(s.sum.residual_zero));
        y = rounded(
            hn::MulAdd(hn::Sub(y, all(rounder)), all(s.sum.own), hn::Mul(other, all(s.sum.other))),
            all(s.sum.lowest - s.sum.zero), all(s.sum.highest - s.sum.zero));
      }
      store_low_bytes(hn::Add(as_integers(y), last_zero), part, line);
    }
  }
}

template <class Result>
HWY_NOINLINE HWY_FLATTEN void finish_as(const Sums& sums, std::byte* results, std::int64_t step) {
  for_each_vector(sums.columns, [&](auto part) HWY_ATTR {
    auto* const first = reinterpret_cast<Result*>(results);
    sums.filter_sums != nullptr ? finish_columns<Result, true>(sums, part, first, step)
                                : finish_columns<Result, false>(sums, part, first, step);
  });
}

void finish_any(const Sums& sums, DType dtype, std::byte* results, std::int64_t step) {
  if (dtype == DType::uint8) return finish_as<std::uint8_t>(sums, results, step);
  dtype == DType::int32 ? finish_as<std::int32_t>(sums, results, step)
                        : finish_as<float>(sums, results, step);
}

HWY_FLATTEN void centre(const std::uint8_t* codes, float zero, float* results, std::int64_t count) {
  for_each_vector(count, [&](auto part) HWY_ATTR {
    part.store(hn::Sub(load_bytes(part, codes), all(zero)), results);
  });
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
HWY_EXPORT(centre);
HWY_EXPORT(look_up_all);

void finish_sums(const Sums& sums, DType dtype, std::byte* results, std::int64_t step) {
  HWY_DYNAMIC_DISPATCH(finish_any)(sums, dtype, results, step);
}

void centre_codes(const std::uint8_t* codes, float zero, float* results, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(centre)(codes, zero, results, count);
}

void look_up(const std::uint8_t* codes, const std::uint8_t* table, std::uint8_t* results,
             std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(look_up_all)(codes, table, results, count);
}

}  // namespace plait::cpu::simd
#endif
