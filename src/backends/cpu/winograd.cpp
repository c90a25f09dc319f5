// A task transforms a block of tiles, multiplies it by some panels of the filters and transforms
// the products back, all within its own cache.
#include "backends/cpu/winograd.hpp"

#include <fmt/format.h>

#include <numeric>

#include "backends/cpu/memory.hpp"
#include "backends/cpu/panels.hpp"
#include "backends/cpu/result.hpp"
#include "backends/cpu/simd/bfloat16.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// A block of so many tiles hides the time that the filters take to come from the shared cache.
constexpr std::int64_t enough_tiles = 18;
/// With more, a block of many channels would leave the core's own cache.
constexpr std::int64_t most_tiles = 36;

/// The transformed filters are panels whose depth is [points, channels].
void transform_filters(const simd::WinogradKernel& kernel, const Panels& panels,
                       const float* weight, const Strides& strides, float* packed) {
  const std::int64_t channels = panels.depth() / kernel.points();
  const std::vector taps = offsets_of({3, 3}, {{strides[2], strides[3]}});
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
            weight + ((panels.first_column(panel) + column) * strides[0]) + (channel * strides[1]);
        for (int tap = 0; tap < filter_taps; ++tap) gathered[tap][column] = filter[taps[tap]];
      }
      simd::Destinations to{};
      for (int point = 0; point < kernel.points(); ++point)
        to[point] = packed + panels.offset(panel) + (((point * channels) + channel) * width);
      kernel.filter(from, to, width);
    }
  };
  parallel_stretches(panels.count() * channels, filter_taps * Panels::widest, transform);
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
      transform_filters(kernel, plain, static_cast<const float*>(source.data()), source.strides(),
                        mutable_data<float>(packed));
      return panels.paired(packed);
    });
  }
  const Operand source = lowering.read(weight, real);
  Operand packed = lowering.scratch({panels.size()}, real);
  const auto run = [=](Buffers buffers) {
    transform_filters(kernel, panels, floats(source, buffers), source.layout.strides,
                      floats(packed, buffers));
  };
  lowering.emit(launch(run), {source}, {packed}, "pack");
  return packed;
}

struct Winograd {
  Tiling tiling;
  Rows x;
  Operand filters;
  Panels panels;
  Result result;

  std::int64_t channels = x.shape[1];
  /// The words that hold those.
  std::int64_t depth = panels.depth() / tiling.kernel().points();
  PointMatrices inputs{tiling.kernel().points(), depth};
  PointMatrices products{tiling.kernel().points(), panels.columns_in(0)};
  std::vector<std::int64_t> row_offsets = offsets_of({most_tiles}, {{inputs.row_step()}});
  std::vector<std::int64_t> depth_offsets = offsets_of({depth}, {{1}});
  std::vector<float> zeros = std::vector<float>(std::max(channels, Panels::widest));

  /// Threads share out the tiles if there are enough. If not, they share out the panels, and each
  /// transforms the same tiles.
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
    // Pairs are made from a row of floats.
    const PointMatrices wide(kernel.points(), 2 * inputs.width());
    float* const input =
        thread_floats((tiles.size() * (inputs.row_step() + products.row_step())) + wide.row_step());
    float* const product = input + (tiles.size() * inputs.row_step());
    float* const spare = product + (tiles.size() * products.row_step());

    for (std::int64_t i = 0; i < tiles.size(); ++i) {
      kernel.image(tiling.inputs(tiles.first + i, floats(x, buffers), x.step, zeros.data()),
                   panels.has_pairs() ? wide.row(spare, 0) : inputs.row(input, i), channels);
      if (panels.has_pairs())
        simd::make_pairs(spare, input + (i * inputs.row_step()), kernel.points() * inputs.width());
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
      simd::Sources residuals{};
      for (std::int64_t i = 0; i < tiles.size(); ++i) {
        const std::int64_t tile = tiles.first + i;
        if (finish.residual != nullptr)
          residuals = tiling.outputs(tile, finish.residual, finish.residual_step, zeros.data());
        kernel.result(products.row<const float>(product, i),
                      tiling.outputs(tile, result.at(buffers, 0, column), result.step(), spare),
                      panels.columns_in(panel), finish, residuals);
      }
      tiling.for_each_run(tiles.first, tiles.last, [&](std::int64_t pixel, std::int64_t count) {
        result.complete(buffers, {pixel, column}, {count, panels.columns_in(panel)});
      });
    }
  }
};

}  // namespace

void lower_winograd(const Call& call, const Tiling& tiling, simd::Words words, Lowering& lowering) {
  const Order order = channels_last(4);
  const Shape& shape = call.shape(1);
  const Panels panels(tiling.kernel().points() * shape[1] / (words == simd::Words::floats ? 1 : 2),
                      shape[0], words);
  const Rows x = read_rows(lowering, call.input(0), order);
  const Operand filters = read_filters(call.input(1), tiling.kernel(), panels, lowering);
  const Result result(lowering, order);
  result.emit(lowering, Winograd{tiling, x, filters, panels, result}, {x, filters});
}

}  // namespace plait::cpu
