// A task transforms a block of tiles, multiplies it by some panels of the filters and transforms
// the products back, all within its own cache. Where that would make a tile inaccurate, the task
// recomputes it by direct convolution.
#include "backends/cpu/ops/winograd.hpp"

#include <fmt/format.h>

#include <numeric>

#include "backends/cpu/memory.hpp"
#include "backends/cpu/ops/panels.hpp"
#include "backends/cpu/ops/result.hpp"
#include "backends/cpu/simd/bfloat16.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// A block of this many tiles hides the time that the filters take to come from the shared cache.
constexpr std::int64_t enough_tiles = 18;
/// With more, a block of many channels would leave the core's own cache.
constexpr std::int64_t most_tiles = 36;
/// A tile is computed directly if one of its windows is below this fraction of its largest pixel.
/// That window would lose 6 of a float32's 24 bits, or 3 of a bfloat16's 8.
constexpr float least_fraction = 1.0F / 64;
constexpr float least_fraction_in_pairs = 1.0F / 8;

/// Where each channel of a filter starts, counting through its planes.
std::vector<std::int64_t> channel_offsets(const Shape& shape, const Strides& strides) {
  return offsets_of({shape.size() == 5 ? shape[2] : 1, shape[1]}, {{strides[2], strides[1]}});
}

std::vector<std::int64_t> tap_offsets(const Strides& strides) {
  return offsets_of({3, 3}, {{strides.end()[-2], strides.back()}});
}

/// The transformed filters are panels whose depth is [points, planes, channels].
void transform_filters(const simd::WinogradKernel& kernel, const Panels& panels,
                       const float* weight, const Shape& shape, const Strides& strides,
                       float* packed) {
  const std::int64_t channels = panels.depth() / kernel.points();
  const std::vector starts = channel_offsets(shape, strides);
  const std::vector taps = tap_offsets(strides);
  const auto transform = [&](std::int64_t first, std::int64_t last) {
    std::array<std::array<float, Panels::widest>, filter_taps> gathered{};
    simd::Sources from{};
    for (int tap = 0; tap < filter_taps; ++tap) from[tap] = gathered[tap].data();
    for (std::int64_t i = first; i < last; ++i) {
      const std::int64_t panel = i / channels;
      const std::int64_t channel = i % channels;
      const std::int64_t width = panels.padded_columns_in(panel);
      for (std::int64_t column = 0; column < panels.columns_in(panel); ++column) {
        const float* filter =
            weight + ((panels.first_column(panel) + column) * strides[0]) + starts[channel];
        for (int tap = 0; tap < filter_taps; ++tap) gathered[tap][column] = filter[taps[tap]];
      }
      simd::Destinations to{};
      for (int point = 0; point < kernel.points(); ++point)
        to[point] = packed + panels.offset(panel) + (((point * channels) + channel) * width);
      kernel.filter(from, to, width);
    }
  };
  parallel_ranges(panels.count() * channels, filter_taps * Panels::widest, transform);
}

Operand read_filters(const Tensor& weight, const simd::WinogradKernel& kernel, const Panels& panels,
                     Lowering& lowering) {
  if (lowering.is_fixed(weight)) {
    const std::string recipe = fmt::format("{} points, {} deep, in vectors of {}", kernel.points(),
                                           panels.depth(), panels.kernel().lanes);
    return lowering.read_packed(weight, recipe, [&](const Tensor& value) {
      const Tensor source = value.astype(real);
      const Panels plain = panels.unpaired();
      const Tensor packed = allocate_tensor({plain.size()}, real);
      transform_filters(kernel, plain, static_cast<const float*>(source.data()), source.shape(),
                        source.strides(), mutable_data<float>(packed));
      return panels.paired(packed);
    });
  }
  const Operand source = lowering.read(weight, real);
  Operand packed = lowering.scratch({panels.size()}, real);
  const auto run = [=](Buffers buffers) {
    transform_filters(kernel, panels, floats(source, buffers), source.shape, source.layout.strides,
                      floats(packed, buffers));
  };
  lowering.emit(launch(run), {source}, {packed}, "pack");
  return packed;
}

struct Winograd {
  Tiling tiling;
  Rows x;
  Operand weight;
  Operand filters;
  Panels panels;
  Result result;

  std::int64_t channels = tiling.planes() * x.shape[1];
  /// The 32-bit words that hold the channels.
  std::int64_t depth = panels.depth() / tiling.kernel().points();
  PointMatrices inputs{tiling.kernel().points(), depth};
  PointMatrices products{tiling.kernel().points(), panels.columns_in(0)};
  std::vector<std::int64_t> row_offsets = offsets_of({most_tiles}, {{inputs.row_step()}});
  std::vector<std::int64_t> depth_offsets = offsets_of({depth}, {{1}});
  std::vector<std::int64_t> starts = channel_offsets(weight.shape, weight.layout.strides);
  std::vector<std::int64_t> taps = tap_offsets(weight.layout.strides);
  std::vector<float> zeros = std::vector<float>(std::max(channels, Panels::widest));

  /// The tiles are divided among the threads if there are enough. If not, the panels are, and each
  /// thread transforms the same tiles.
  void operator()(Buffers buffers) const {
    const std::int64_t threads = get_num_threads();
    const std::int64_t tiles = tiling.count();
    std::int64_t blocks = std::max(ceil_div(tiles, most_tiles), threads / panels.count());
    if (tiles >= enough_tiles * threads) blocks = round_up(blocks, threads);
    blocks = std::min(blocks, tiles);
    const std::int64_t groups = std::min(threads / std::gcd(blocks, threads), panels.count());
    parallel_for(blocks * groups, [&](std::int64_t task) {
      run_block(buffers, part_of(tiles, task / groups, blocks),
                part_of(panels.count(), task % groups, groups));
    });
  }

  void run_block(Buffers buffers, Range tiles, Range own_panels) const {
    const simd::WinogradKernel& kernel = tiling.kernel();
    // Pairs are made from a spare row of floats, later reused for unwanted outputs and a filter.
    const PointMatrices wide(kernel.points(), 2 * inputs.width());
    float* const input = thread_floats((tiles.size() * (inputs.row_step() + products.row_step())) +
                                       (2 * wide.row_step()));
    float* const product = input + (tiles.size() * inputs.row_step());
    float* const spare = product + (tiles.size() * products.row_step());
    float* const stack = spare + wide.row_step();

    // For each tile: the outputs that have something to sum, and whether it must be done directly.
    std::array<simd::Bits, most_tiles> wanted{};
    std::array<bool, most_tiles> is_swamped{};
    for (std::int64_t i = 0; i < tiles.size(); ++i) {
      const simd::Sources pixels = pixels_of(buffers, tiles.first + i, stack);
      kernel.image(pixels, panels.has_pairs() ? wide.row(spare, 0) : inputs.row(input, i),
                   channels);
      if (panels.has_pairs())
        simd::make_pairs(spare, input + (i * inputs.row_step()), kernel.points() * inputs.width());
      const simd::Survey survey = kernel.survey(
          pixels, channels, panels.has_pairs() ? least_fraction_in_pairs : least_fraction);
      tiling.for_each_output(tiles.first + i, [&](int place, std::int64_t /*pixel*/) {
        wanted[i] |= simd::Bits{1} << place;
      });
      wanted[i] &= ~survey.blank;
      is_swamped[i] = (wanted[i] & survey.swamped) != 0;
    }
    for (std::int64_t panel = own_panels.first; panel < own_panels.last; ++panel) {
      const std::int64_t column = panels.first_column(panel);
      const std::int64_t width = panels.padded_columns_in(panel);
      const float* const filter = floats(filters, buffers) + panels.offset(panel);
      for (int point = 0; point < kernel.points(); ++point) {
        panels.kernel().run({.a = input + (point * inputs.width()),
                             .row_offsets = row_offsets.data(),
                             .depth_offsets = depth_offsets.data(),
                             .b = filter + (point * depth * width),
                             .c = product + (point * products.width()),
                             .c_step = products.row_step(),
                             .rows = tiles.size(),
                             .b_step = width,
                             .depth = depth,
                             .columns = width});
      }
      const simd::Finish finish = result.finish(buffers).at(0, column);
      float* const y = result.at(buffers, 0, column);
      std::array<simd::Bits, most_tiles> inexact;
      for (std::int64_t i = 0; i < tiles.size(); ++i) {
        const std::int64_t tile = tiles.first + i;
        const auto transform_back = [&](const simd::Sources& residuals) {
          return kernel.result(products.row<const float>(product, i),
                               tiling.outputs(tile, y, result.step(), spare),
                               panels.columns_in(panel), wanted[i], finish, residuals);
        };
        static constexpr simd::Sources none{};
        if (is_swamped[i]) {
          inexact[i] = ~simd::Bits{0};
        } else if (finish.residual == nullptr) {
          inexact[i] = transform_back(none);
        } else {
          inexact[i] = transform_back(
              tiling.outputs(tile, finish.residual, finish.residual_step, zeros.data()));
        }
      }
      run_directly(buffers, tiles, panel, std::span(inexact).first(tiles.size()), spare, stack);
      if (!result.has_rest()) continue;
      tiling.for_each_run(tiles.first, tiles.last, [&](std::int64_t pixel, std::int64_t count) {
        result.complete(buffers, {pixel, column}, {count, panels.columns_in(panel)});
      });
    }
  }

  /// `columns` has, for each tile, the columns of the panel to compute. `filter` has room for one.
  void run_directly(Buffers buffers, Range tiles, std::int64_t panel,
                    std::span<const simd::Bits> columns, float* filter, float* stack) const {
    const simd::Bits any =
        std::reduce(columns.begin(), columns.end(), simd::Bits{0}, std::bit_or());
    const simd::Finish finish = result.finish(buffers);
    for (std::int64_t j = 0; j < panels.columns_in(panel); ++j) {
      if (!simd::contains(any, j)) continue;
      const std::int64_t column = panels.first_column(panel) + j;
      const float* const source = floats(weight, buffers) + (column * weight.layout.strides[0]);
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        for (int tap = 0; tap < filter_taps; ++tap)
          filter[(tap * channels) + channel] = source[starts[channel] + taps[tap]];
      }
      for (std::int64_t tile = tiles.first; tile < tiles.last; ++tile) {
        if (!simd::contains(columns[tile - tiles.first], j)) continue;
        std::array<float, simd::most_points> sums;
        tiling.kernel().direct(pixels_of(buffers, tile, stack), filter, channels, sums.data());
        tiling.for_each_output(tile, [&](int place, std::int64_t pixel) {
          *result.at(buffers, pixel, column) = finish.at(pixel, column).apply(sums[place]);
        });
      }
    }
  }

  /// The channels of several planes are first copied side by side, into `stack`.
  [[nodiscard]] simd::Sources pixels_of(Buffers buffers, std::int64_t tile, float* stack) const {
    const auto in_plane = [&](std::int64_t plane) {
      return tiling.inputs(tile, floats(x, buffers), x.step, zeros.data(), plane);
    };
    if (tiling.planes() == 1) return in_plane(0);
    const PointMatrices stacked(tiling.kernel().points(), channels);
    for (std::int64_t plane = 0; plane < tiling.planes(); ++plane)
      tiling.kernel().copy(in_plane(plane), stacked.row(stack + (plane * x.shape[1]), 0),
                           x.shape[1]);
    return stacked.row<const float>(stack, 0);
  }
};

}  // namespace

void lower_winograd(const Call& call, const Tiling& tiling, simd::Words words, Lowering& lowering) {
  const Order order = channels_last(call.shape(0).size());
  const Shape& shape = call.shape(1);
  const Panels panels(tiling.kernel().points() * tiling.planes() * shape[1] /
                          (words == simd::Words::floats ? 1 : 2),
                      shape[0], words);
  const Rows x = read_rows(lowering, call.input(0), order);
  const Operand filters = read_filters(call.input(1), tiling.kernel(), panels, lowering);
  const Operand weight = lowering.read(call.input(1), real);
  const Result result(lowering, order);
  result.emit(lowering, Winograd{tiling, x, weight, filters, panels, result}, {x, weight, filters});
}

}  // namespace plait::cpu
