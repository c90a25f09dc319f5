#include "backends/cpu/simd/sampling.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/sampling.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// One of the pixels that a vector of points blends.
struct Neighbour {
  /// Valid even if the pixel is outside the image.
  hn::Vec<decltype(d_int)> offset;
  Vector weight;
  hn::Mask<decltype(d)> is_inside;
};

HWY_INLINE std::array<Neighbour, 2> neighbours_along(const GridSample& problem,
                                                     const GridSample::Axis& axis,
                                                     Vector coordinate) {
  const Vector size = all(static_cast<float>(axis.size));
  const Vector last = hn::Sub(size, all(1));
  const Vector twice_the_share = hn::Add(coordinate, all(1));
  Vector place = hn::Mul(problem.aligns_corners ? hn::Mul(twice_the_share, last)
                                                : hn::Sub(hn::Mul(twice_the_share, size), all(1)),
                         all(0.5F));
  if (problem.clamps) place = at_most(at_least(place, all(0)), last);
  const auto at = [&](Vector pixel, Vector weight) HWY_ATTR {
    const auto is_inside = hn::And(hn::Ge(pixel, all(0)), hn::Lt(pixel, size));
    const auto index = hn::ConvertTo(d_int, hn::IfThenElseZero(is_inside, pixel));
    return Neighbour{hn::Mul(index, hn::Set(d_int, axis.step)), weight, is_inside};
  };
  const Vector low = hn::Floor(place);
  const Vector part = hn::Sub(place, low);
  return {at(low, hn::Sub(all(1), part)), at(hn::Add(low, all(1)), part)};
}

HWY_FLATTEN void sample_points(const GridSample& problem) {
  // The neighbours of this many vectors of points are found at once. Each channel is then read
  // for all of them, while it is in the cache.
  constexpr std::int64_t batch = 16;
  std::array<std::array<Neighbour, 4>, batch> corners;
  for (std::int64_t first = 0; first < problem.points; first += batch * lanes) {
    const std::int64_t count = std::min(batch * lanes, problem.points - first);
    for_each_vector(count, [&](auto part) HWY_ATTR {
      const auto rows =
          neighbours_along(problem, problem.down, part.load(problem.down.coordinates + first));
      const auto columns =
          neighbours_along(problem, problem.across, part.load(problem.across.coordinates + first));
      unrolled<4>([&](auto i) HWY_ATTR {
        const Neighbour& a = rows[i / 2];
        const Neighbour& b = columns[i % 2];
        corners[part.at / lanes][i] = {hn::Add(a.offset, b.offset), hn::Mul(a.weight, b.weight),
                                       hn::And(a.is_inside, b.is_inside)};
      });
    });
    for (std::int64_t channel = 0; channel < problem.channels; ++channel) {
      const float* const pixels = problem.image + (channel * problem.channel_step);
      for_each_vector(count, [&](auto part) HWY_ATTR {
        const auto term = [&](int i) HWY_ATTR {
          const Neighbour& corner = corners[part.at / lanes][i];
          return hn::IfThenElseZero(
              corner.is_inside, hn::Mul(hn::GatherIndex(d, pixels, corner.offset), corner.weight));
        };
        part.store(hn::Add(hn::Add(hn::Add(term(0), term(1)), term(2)), term(3)),
                   problem.result + (channel * problem.result_step) + first);
      });
    }
  }
}

}  // namespace
}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

HWY_EXPORT(sample_points);

void grid_sample(const GridSample& problem) { HWY_DYNAMIC_DISPATCH(sample_points)(problem); }

}  // namespace plait::cpu::simd
#endif
