// The gradient of the transformed filters is, at each point, the matmul of the transformed image
// and the transformed gradient, summed over all tiles. A task does that for a block of channels, a
// panel of filters and a share of the tiles, and transforms its sums back into taps. Where that
// makes a sum inaccurate, the task recomputes its channel directly.
#include <bit>
#include <cmath>

#include "backends/cpu/interpreter/tile.hpp"
#include "backends/cpu/memory.hpp"
#include "backends/cpu/ops/panels.hpp"
#include "backends/cpu/ops/winograd.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// The depth of a GEMM: enough to pay for loading and storing its sums.
constexpr std::int64_t tiles_at_once = 64;
/// The rows of a GEMM: enough to pay for transforming the gradient once for each block.
constexpr std::int64_t most_channels = 128;
/// Enough for any number of threads to share evenly. It is a constant, since the size of the
/// scratch memory depends on it.
constexpr std::int64_t wanted_tasks = 16;
/// A share accumulates its GEMMs one after another, and each addition rounds.
constexpr std::int64_t most_tiles_in_a_share = 128 * tiles_at_once;
/// The direct GEMM is deeper for each tile, so fewer stay in the cache.
constexpr std::int64_t direct_tiles_at_once = 16;

/// The fraction of a channel's total beyond which one tile is an outlier.
constexpr float lone_peak = 0.875F;

/// Finds the channels in which a tile outweighs the others. Its rounding errors would swamp the
/// sums in which it meets a small factor.
class Peaks {
 public:
  /// Takes a tile's channels at one point.
  void add(const float* values, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) {
      largest_[i] = std::max(largest_[i], std::abs(values[i]));
      total_[i] += std::abs(values[i]);
    }
  }
  [[nodiscard]] bool exceeds(std::int64_t i, float share) const {
    return largest_[i] > share * total_[i];
  }

 private:
  std::array<float, most_channels> largest_{};
  std::array<float, most_channels> total_{};
};

/// Whether cancellation shows in over half of some column.
bool any_column_is_inexact(std::span<const simd::Cancellation> rows) {
  std::array<std::size_t, Panels::widest> counts{};
  for (const simd::Cancellation& row : rows) {
    for (simd::Bits left = row.mild; left != 0; left &= left - 1) ++counts[std::countr_zero(left)];
  }
  return std::ranges::max(counts) > rows.size() / 2;
}

struct WeightGradient {
  Tiling tiling;
  Rows x;
  Rows dy;

  std::int64_t channels = x.shape[1];
  Panels panels{tiles_at_once, dy.shape[1]};
  std::int64_t block = std::min(round_up(channels, PointMatrices::line), most_channels);
  std::int64_t blocks = ceil_div(channels, block);
  std::int64_t shares = std::clamp(ceil_div(wanted_tasks, blocks* panels.count()),
                                   ceil_div(tiling.count(), most_tiles_in_a_share),
                                   ceil_div(tiling.count(), 2 * tiles_at_once));
  /// [shares, filters, channels, 3, 3]
  Operand sums{};
  PointMatrices inputs{tiling.kernel().points(), block};
  std::vector<std::int64_t> row_offsets = offsets_of({block}, {{1}});
  std::vector<std::int64_t> depth_offsets = offsets_of({tiles_at_once}, {{inputs.row_step()}});
  std::vector<float> zeros = std::vector<float>(std::max(channels, Panels::widest));

  void operator()(Buffers buffers) const {
    parallel_for(shares * panels.count() * blocks, [&](std::int64_t task) {
      const std::int64_t first = task % blocks * block;
      run_task(buffers, task / blocks / panels.count(), {first, std::min(first + block, channels)},
               task / blocks % panels.count());
    });
  }

  void run_task(Buffers buffers, std::int64_t share, Range own, std::int64_t panel) const {
    const simd::WinogradKernel& kernel = tiling.kernel();
    const std::int64_t column = panels.first_column(panel);
    const std::int64_t columns = panels.columns_in(panel);
    // The totals have the same columns, and a row for each channel.
    const PointMatrices gradients(kernel.points(), columns);
    const std::int64_t step = gradients.row_step();
    float* const input =
        thread_floats((tiles_at_once * (inputs.row_step() + step)) + (own.size() * step));
    float* const gradient = input + (tiles_at_once * inputs.row_step());
    float* const total = gradient + (tiles_at_once * step);
    if (columns < gradients.width()) std::fill(gradient, total, 0.0F);

    // All of a tile's own pixels take part in the point at (1, 1).
    const int probe = kernel.side() + 1;
    Peaks in_image;
    Peaks in_gradient;
    const Range tiles = part_of(tiling.count(), share, shares);
    for (std::int64_t first = tiles.first; first < tiles.last; first += tiles_at_once) {
      const std::int64_t depth = std::min(tiles_at_once, tiles.last - first);
      for (std::int64_t i = 0; i < depth; ++i) {
        kernel.image(tiling.inputs(first + i, floats(x, buffers) + own.first, x.step, zeros.data()),
                     inputs.row(input, i), own.size());
        kernel.result_gradient(tiling.outputs<const float>(first + i, floats(dy, buffers) + column,
                                                           dy.step, zeros.data()),
                               gradients.row(gradient, i), columns);
        in_image.add(input + (i * inputs.row_step()) + (probe * inputs.width()), own.size());
        in_gradient.add(gradient + (i * step) + (probe * gradients.width()), columns);
      }
      for (int point = 0; point < kernel.points(); ++point) {
        float* const c = total + (point * gradients.width());
        panels.kernel().run(
            {.a = input + (point * inputs.width()),
             .row_offsets = row_offsets.data(),
             .depth_offsets = depth_offsets.data(),
             .b = gradient + (point * gradients.width()),
             .c = c,
             .c_step = step,
             .rows = own.size(),
             .finish = {.residual = first > tiles.first ? c : nullptr, .residual_step = step},
             .b_step = step,
             .depth = depth,
             .columns = columns});
      }
    }

    std::array<float, filter_taps * Panels::widest> taps;
    simd::Destinations to{};
    for (int tap = 0; tap < filter_taps; ++tap) to[tap] = &taps[tap * Panels::widest];
    std::array<simd::Cancellation, most_channels> found;
    for (std::int64_t i = 0; i < own.size(); ++i) {
      found[i] = kernel.filter_gradient(gradients.row<const float>(total, i), to, columns);
      store(buffers, share, own.first + i, panel, taps.data());
    }
    bool has_inexact_column = any_column_is_inexact(std::span(found).first(own.size()));
    for (std::int64_t j = 0; j < columns; ++j)
      has_inexact_column |= in_gradient.exceeds(j, lone_peak);
    std::array<std::int64_t, most_channels> inexact;
    std::int64_t count = 0;
    // A channel is cheap to redo, so three peaks count too, if they are 8 times the mean.
    const float image_peak = std::clamp(8 / static_cast<float>(tiles.size()), 0.3F, lone_peak);
    for (std::int64_t i = 0; i < own.size(); ++i) {
      // An outlier in the image shows in much of a row, and one in the gradient in much of a
      // column.
      if (in_image.exceeds(i, image_peak) || found[i].severe != 0 ||
          std::popcount(found[i].mild) > columns / 2 || has_inexact_column)
        inexact[count++] = own.first + i;
    }
    if (count > 0) run_directly(buffers, share, std::span(inexact).first(count), panel);
  }

  /// The GEMM's rows are the taps of the `chosen` channels, and its depth is the output pixels.
  void run_directly(Buffers buffers, std::int64_t share, std::span<const std::int64_t> chosen,
                    std::int64_t panel) const {
    constexpr std::int64_t most_depth = direct_tiles_at_once * simd::most_points;
    constexpr std::int64_t step = Panels::widest;
    const simd::WinogradKernel& kernel = tiling.kernel();
    const std::int64_t rows = std::ssize(chosen) * filter_taps;
    const std::int64_t tile_step = std::ssize(chosen) * kernel.points();
    const std::int64_t columns = panels.columns_in(panel);
    const std::int64_t width = panels.padded_columns_in(panel);
    float* const total =
        thread_floats((rows * step) + (most_depth * width) + (direct_tiles_at_once * tile_step));
    float* const gradient = total + (rows * step);
    // [tiles, channels, pixels of a tile]
    float* const input = gradient + (most_depth * width);
    std::fill(total, input, 0.0F);

    const auto in_tile = [&](std::int64_t place, int side) {
      return (place / side * kernel.side()) + (place % side);
    };
    std::array<std::int64_t, most_channels * filter_taps> tap_offsets;
    for (std::int64_t row = 0; row < rows; ++row)
      tap_offsets[row] = (row / filter_taps * kernel.points()) + in_tile(row % filter_taps, 3);

    const float* const source = floats(dy, buffers) + panels.first_column(panel);
    const Range tiles = part_of(tiling.count(), share, shares);
    for (std::int64_t first = tiles.first; first < tiles.last; first += direct_tiles_at_once) {
      std::array<std::int64_t, most_depth> pixel_offsets;
      std::int64_t depth = 0;
      for (std::int64_t i = 0; i < std::min(direct_tiles_at_once, tiles.last - first); ++i) {
        const simd::Sources pixels =
            tiling.inputs(first + i, floats(x, buffers), x.step, zeros.data());
        float* next = input + (i * tile_step);
        for (const std::int64_t channel : chosen) {
          for (const float* pixel : std::span(pixels).first(kernel.points()))
            *next++ = pixel[channel];
        }
        tiling.for_each_output(first + i, [&](int place, std::int64_t pixel) {
          std::copy_n(source + (pixel * dy.step), columns, gradient + (depth * width));
          pixel_offsets[depth++] = (i * tile_step) + in_tile(place, kernel.outputs);
        });
      }
      panels.kernel().run({.a = input,
                           .row_offsets = tap_offsets.data(),
                           .depth_offsets = pixel_offsets.data(),
                           .b = gradient,
                           .c = total,
                           .c_step = step,
                           .rows = rows,
                           .finish = {.residual = total, .residual_step = step},
                           .b_step = width,
                           .depth = depth,
                           .columns = columns});
    }
    for (std::int64_t i = 0; i < std::ssize(chosen); ++i)
      store(buffers, share, chosen[i], panel, total + (i * filter_taps * step));
  }

  /// `taps` is [9, Panels::widest].
  void store(Buffers buffers, std::int64_t share, std::int64_t channel, std::int64_t panel,
             const float* taps) const {
    const std::int64_t first = (share * panels.columns()) + panels.first_column(panel);
    float* out = floats(sums, buffers) + (((first * channels) + channel) * filter_taps);
    for (std::int64_t j = 0; j < panels.columns_in(panel); ++j, out += channels * filter_taps) {
      for (int tap = 0; tap < filter_taps; ++tap) out[tap] = taps[(tap * Panels::widest) + j];
    }
  }
};

}  // namespace

void lower_winograd_weight_gradient(const Call& call, const Tiling& tiling, Lowering& lowering) {
  WeightGradient gradient{tiling, read_rows(lowering, call.input(0), channels_last(4)),
                          read_rows(lowering, call.input(1), channels_last(4))};
  const std::int64_t size = call.output().size();
  const std::int64_t shares = gradient.shares;
  const Operand dw = lowering.write(call.output(), real, row_major(4));
  const Operand sums = gradient.sums = shares > 1 ? lowering.scratch({shares, size}, real) : dw;
  const auto run = [=](Buffers buffers) {
    gradient(buffers);
    if (shares == 1) return;
    parallel_ranges(size, shares, [&](std::int64_t first, std::int64_t last) {
      sum_rows(floats(sums, buffers) + first, size, {shares, last - first},
               floats(dw, buffers) + first);
    });
  };
  lowering.emit(launch(run), {gradient.x, gradient.dy}, {sums, dw});
}

}  // namespace plait::cpu
