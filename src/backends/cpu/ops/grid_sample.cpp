#include <limits>

#include "backends/cpu/launch.hpp"
#include "backends/cpu/simd/sampling.hpp"
#include "backends/cpu/threads.hpp"
#include "plait/sampling.hpp"

namespace plait::cpu {
namespace {

/// A float32 counts pixels exactly up to here.
constexpr std::int64_t longest_side = 1 << 24;
constexpr std::int64_t largest_image = std::numeric_limits<std::int32_t>::max();

}  // namespace

bool claims_grid_sample(const Call& call) {
  const Tensor& x = call.input(0);
  return x.ndim() == 4 && call.attr<GridSampling>("mode") == GridSampling::bilinear &&
         call.attr<GridPadding>("padding_mode") != GridPadding::reflection &&
         std::max(x.shape(2), x.shape(3)) <= longest_side &&
         x.shape(2) * x.shape(3) <= largest_image;
}

void lower_grid_sample(const Call& call, Lowering& lowering) {
  // A point is worth about this many reads for each channel.
  constexpr std::int64_t point_cost = 16;
  const Operand x = lowering.read(call.input(0), real, row_major(4));
  const Operand grid = lowering.read(call.input(1), real, {0, 3, 1, 2});
  const Operand y = lowering.write(call.output(), real, row_major(4));
  const auto height = static_cast<std::int32_t>(x.shape[2]);
  const auto width = static_cast<std::int32_t>(x.shape[3]);
  const std::int64_t channels = x.shape[1];
  const std::int64_t plane = x.shape[2] * x.shape[3];
  const std::int64_t points = y.shape[2] * y.shape[3];
  const bool aligns = call.attr<bool>("align_corners");
  const bool clamps = call.attr<GridPadding>("padding_mode") == GridPadding::border;
  const auto run = [=](Buffers buffers) {
    // Tasks take whole vectors of points.
    constexpr std::int64_t group = 64;
    const std::int64_t groups = ceil_div(points, group);
    parallel_ranges(
        y.shape[0] * groups, group * channels * point_cost,
        [&](std::int64_t first, std::int64_t last) {
          for (std::int64_t image = first / groups; image * groups < last; ++image) {
            const std::int64_t start = std::max<std::int64_t>(first - (image * groups), 0) * group;
            const float* const across = floats(grid, buffers) + (2 * image * points) + start;
            simd::grid_sample(
                {.image = floats(x, buffers) + (image * channels * plane),
                 .down = {across + points, height, width},
                 .across = {across, width, 1},
                 .channels = channels,
                 .channel_step = plane,
                 .aligns_corners = aligns,
                 .clamps = clamps,
                 .points = std::min((last - (image * groups)) * group, points) - start,
                 .result = floats(y, buffers) + (image * channels * points) + start,
                 .result_step = points});
          }
        });
  };
  lowering.emit(launch(run), {x, grid}, {y});
}

}  // namespace plait::cpu
