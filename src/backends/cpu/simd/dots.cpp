#include "backends/cpu/simd/dots.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/dots.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// This many independent sums hide the latency of a multiply-add.
constexpr int rows_at_once = 4;

/// Multiplies all rows of `a` with `Rows` rows of `b`, from `first` on.
template <int Rows>
HWY_INLINE void dot_block(const RowList& a, const RowList& b, std::int64_t first, std::int64_t size,
                          float* c, std::int64_t c_step) {
  for (std::int64_t i = 0; i < a.count; ++i) {
    std::array<Vector, Rows> sums;
    unrolled<Rows>([&](auto j) HWY_ATTR { sums[j] = all(0); });
    for_each_vector(size, [&](auto part) HWY_ATTR {
      const Vector factor = part.load(a.first + (i * a.step));
      unrolled<Rows>([&](auto j) HWY_ATTR {
        sums[j] = hn::MulAdd(factor, part.load(b.first + ((first + j) * b.step)), sums[j]);
      });
    });
    unrolled<Rows>([&](auto j) HWY_ATTR { c[(i * c_step) + first + j] = sum_of(sums[j]); });
  }
}

HWY_FLATTEN void dot_rows(const RowList& a, const RowList& b, std::int64_t size, float* c,
                          std::int64_t c_step) {
  std::int64_t first = 0;
  for (; first + rows_at_once <= b.count; first += rows_at_once)
    dot_block<rows_at_once>(a, b, first, size, c, c_step);
  for (; first < b.count; ++first) dot_block<1>(a, b, first, size, c, c_step);
}

HWY_FLATTEN float largest_in_rows(const RowList& rows, std::int64_t size) {
  // As integers, the magnitudes of floats keep their order, and NaN comes last.
  const hn::RebindToSigned<decltype(d)> bits;
  auto largest = hn::Zero(bits);
  for (std::int64_t i = 0; i < rows.count; ++i) {
    for_each_vector(size, [&](auto part) HWY_ATTR {
      largest =
          hn::Max(largest, hn::BitCast(bits, hn::Abs(part.load(rows.first + (i * rows.step)))));
    });
  }
  return hn::GetLane(hn::BitCast(d, hn::MaxOfLanes(bits, largest)));
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(dot_rows);
HWY_EXPORT(largest_in_rows);

float largest_magnitude(const RowList& rows, std::int64_t size) {
  return HWY_DYNAMIC_DISPATCH(largest_in_rows)(rows, size);
}

void dot_products(const RowList& a, const RowList& b, std::int64_t size, float* c,
                  std::int64_t c_step) {
  HWY_DYNAMIC_DISPATCH(dot_rows)(a, b, size, c, c_step);
}

}  // namespace plait::cpu::simd
#endif
