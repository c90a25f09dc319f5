#include "backends/cpu/simd/normalize.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/normalize.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// The sum of `term(part)` over a row. Blocks are totalled in float64, so that long rows stay
/// accurate.
template <class Term>
HWY_INLINE double sum_over(std::int64_t count, const Term& term) {
  constexpr std::int64_t block = 64 * lanes;
  double total = 0;
  for (std::int64_t first = 0; first < count; first += block) {
    Vector sums = all(0);
    for_each_vector(std::min(block, count - first), [&](auto part) HWY_ATTR {
      part.at += first;
      sums = hn::Add(sums, part.padded(term(part), 0));
    });
    total += sum_of(sums);
  }
  return total;
}

/// The largest element of a row, in all lanes. It may overlook a NaN.
HWY_INLINE Vector peak_of(const float* x, std::int64_t count) {
  Vector even = all(-infinity);
  Vector odd = even;
  std::int64_t at = 0;
  for (; at + (2 * lanes) <= count; at += 2 * lanes) {
    even = at_least(even, hn::LoadU(d, x + at));
    odd = at_least(odd, hn::LoadU(d, x + at + lanes));
  }
  for_each_vector(count - at, [&](auto part) HWY_ATTR {
    even = at_least(even, part.padded(part.load(x + at), -infinity));
  });
  return hn::MaxOfLanes(d, at_least(even, odd));
}

HWY_FLATTEN void log_softmax_row(const float* x, float* y, std::int64_t count) {
  const Vector peak = peak_of(x, count);
  // The peak's term, which is 1, is kept out of the sum, where it would round tiny terms away.
  std::int64_t ties = -1;
  const double others = sum_over(count, [&](auto part) HWY_ATTR {
    const Vector shifted = part.padded(hn::Sub(part.load(x), peak), -1);
    const auto is_peak = hn::Eq(shifted, all(0));
    ties += hn::CountTrue(d, is_peak);
    return hn::IfThenZeroElse(is_peak, exp(shifted));
  });
  const Vector offset = all(std::log1p(static_cast<float>(others + static_cast<double>(ties))));
  for_each_vector(count, [&](auto part) HWY_ATTR {
    part.store(hn::Sub(hn::Sub(part.load(x), peak), offset), y);
  });
}

HWY_FLATTEN void softmax_row(const float* x, float* y, std::int64_t count,
                             const SoftmaxOptions& options) {
  const Vector scale = all(options.scale);
  const float* mask = options.mask;
  if (mask != nullptr || options.scale != 1) {
    for_each_vector(count, [&](auto part) HWY_ATTR {
      part.store(mask != nullptr ? hn::MulAdd(part.load(x), scale, part.load(mask))
                                 : hn::Mul(part.load(x), scale),
                 y);
    });
    x = y;
  }
  const float peak = hn::GetLane(peak_of(x, count));
  const Vector shift = all(peak == -infinity && options.zero_if_masked ? 0 : peak);
  const double total = sum_over(count, [&](auto part) HWY_ATTR {
    const Vector power = bounded_exp(hn::Sub(part.load(x), shift));
    part.store(power, y);
    return power;
  });
  const Vector share = all(total == 0 ? 0 : static_cast<float>(1 / total));
  for_each_vector(count, [&](auto part) HWY_ATTR { part.store(hn::Mul(part.load(y), share), y); });
}

HWY_FLATTEN void layer_norm_row(const float* x, float* y, std::int64_t count, const float* weight,
                                const float* bias, float eps, bool centres) {
  const auto mean_over = [count](const auto& term) HWY_ATTR {
    return static_cast<float>(sum_over(count, term) / static_cast<double>(count));
  };
  const Vector mean =
      all(centres ? mean_over([&](auto part) HWY_ATTR { return part.load(x); }) : 0);
  const float variance = mean_over([&](auto part) HWY_ATTR {
    const Vector centred = hn::Sub(part.load(x), mean);
    return hn::Mul(centred, centred);
  });
  const Vector scale = all(1 / std::sqrt(variance + eps));
  for_each_vector(count, [&](auto part) HWY_ATTR {
    Vector value = hn::Mul(hn::Sub(part.load(x), mean), scale);
    if (weight != nullptr) value = hn::Mul(value, part.load(weight));
    if (bias != nullptr) value = hn::Add(value, part.load(bias));
    part.store(value, y);
  });
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(log_softmax_row);
HWY_EXPORT(softmax_row);
HWY_EXPORT(layer_norm_row);

void log_softmax(const float* x, float* y, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(log_softmax_row)(x, y, count);
}

void softmax(const float* x, float* y, std::int64_t count, const SoftmaxOptions& options) {
  HWY_DYNAMIC_DISPATCH(softmax_row)(x, y, count, options);
}

void layer_norm(const float* x, float* y, std::int64_t count, const float* weight,
                const float* bias, float eps, bool centres) {
  HWY_DYNAMIC_DISPATCH(layer_norm_row)(x, y, count, weight, bias, eps, centres);
}

}  // namespace plait::cpu::simd
#endif
