// Choosing the tile size of Winograd's algorithm.
#include <algorithm>

#include "backends/cpu/ops/winograd.hpp"

namespace plait::cpu {
namespace {

// The cost model. Its unit is the time of one multiply-add in a GEMM.
/// Transforming one point of one channel of an image or a result.
constexpr double cost_of_a_transform = 6;
/// Loading a weight from memory. A GEMM with more rows than this hides that time.
constexpr double cost_of_a_weight = 24;
/// Packing or transforming a weight that changes in each run.
constexpr double cost_of_a_changing_weight = 20;
/// With fewer channels, vectors are half empty and the GEMMs too short.
constexpr std::int64_t fewest_channels = 16;
/// Winograd has to gain this much to be worth its extra memory and rounding error.
constexpr double least_gain = 1.1;

bool is_plain(const WindowAxis& axis) { return axis.size == 3 && axis.stride == 1; }

/// With dilation, that many tiles interleave.
std::int64_t tiles_along(const WindowAxis& axis, int outputs) {
  const std::int64_t span = outputs * axis.dilation;
  return (axis.output / span * axis.dilation) + std::min(axis.output % span, axis.dilation);
}

/// The taps of all windows along the axis that lie inside the image.
std::int64_t taps_inside(const WindowAxis& axis) {
  return (axis.output * axis.size) - std::min(axis.before, axis.output) -
         std::min(axis.after, axis.output);
}

}  // namespace

Tiling::Tiling(const Window& window, std::int64_t batch, int outputs)
    : kernel_(simd::winograd_kernel(outputs)),
      deep_(window.size() == 3 ? window.front() : WindowAxis()),
      vertical_(window.end()[-2]),
      horizontal_(window.back()),
      batch_(batch),
      down_(tiles_along(vertical_, outputs)),
      across_(tiles_along(horizontal_, outputs)) {}

std::optional<Tiling> Tiling::choose(const Window& window, std::int64_t batch, const Shape& shape,
                                     bool weight_is_fixed, simd::Words words) {
  if (window.size() < 2 || window.size() > 3 ||
      !std::all_of(window.end() - 2, window.end(), is_plain))
    return std::nullopt;
  const WindowAxis deep = window.size() == 3 ? window.front() : WindowAxis();
  const std::int64_t channels = shape[1] * deep.size;
  if (std::min(shape[0], shape[1]) < fewest_channels) return std::nullopt;
  const auto cost_of_gemm = [&](std::int64_t rows) {
    return static_cast<double>(shape[0] * channels) *
           (std::max(static_cast<double>(rows), cost_of_a_weight) +
            (weight_is_fixed ? 0 : cost_of_a_changing_weight));
  };
  std::optional<Tiling> best;
  double least = filter_taps *
                 cost_of_gemm(batch * deep.output * taps_inside(window.end()[-2]) *
                              taps_inside(window.back()) / filter_taps) /
                 least_gain;
  // The larger tiles would lose most of a bfloat16's precision.
  const bool has_pairs = words != simd::Words::floats;
  for (const int outputs : has_pairs ? std::vector{2} : std::vector{2, 4}) {
    const Tiling tiling(window, batch, outputs);
    const auto transformed =
        static_cast<double>(tiling.count() * (shape[0] + channels) * (has_pairs ? 2 : 1));
    const double cost = tiling.kernel().points() *
                        (cost_of_gemm(tiling.count()) + (cost_of_a_transform * transformed));
    if (cost < least) std::tie(best, least) = std::pair(tiling, cost);
  }
  return best;
}

void Tiling::for_each_run(std::int64_t first_tile, std::int64_t last_tile,
                          const std::function<void(std::int64_t, std::int64_t)>& visit) const {
  if (vertical_.dilation > 1 || horizontal_.dilation > 1) {
    for (std::int64_t tile = first_tile; tile < last_tile; ++tile)
      for_each_output(tile, [&](int /*place*/, std::int64_t pixel) { visit(pixel, 1); });
    return;
  }
  const std::int64_t side = kernel_.outputs;
  const std::int64_t width = horizontal_.output;
  for (std::int64_t band = first_tile / across_; band * across_ < last_tile; ++band) {
    const std::int64_t left = std::max<std::int64_t>(first_tile - (band * across_), 0) * side;
    const std::int64_t right = std::min((last_tile - (band * across_)) * side, width);
    const std::int64_t top = band % down_ * side;
    for (std::int64_t row = top; row < std::min(top + side, vertical_.output); ++row)
      visit((((band / down_ * vertical_.output) + row) * width) + left, right - left);
  }
}

}  // namespace plait::cpu
