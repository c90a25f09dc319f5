#include "backends/cpu/ops/result.hpp"
#include "backends/cpu/simd/windows.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/records.hpp"

namespace plait::cpu {
namespace {

simd::WindowKind kind_of(const Call& call) {
  if (is_op(call.output(), convolution_op)) return simd::WindowKind::weighted;
  if (is_op(call.output(), max_pool_op)) return simd::WindowKind::maximum;
  return call.attr<bool>("count_include_pad") ? simd::WindowKind::mean_with_padding
                                              : simd::WindowKind::mean;
}

simd::Windows geometry_of(const Call& call, const Window& window) {
  return {.deep = window.size() == 3 ? window.front() : WindowAxis(),
          .vertical = window.size() > 1 ? window.end()[-2] : WindowAxis(),
          .horizontal = window.back(),
          .channels = call.shape(0)[1]};
}

}  // namespace

void lower_window(const Call& call, Lowering& lowering) {
  const Order order = channels_last(call.shape(0).size());
  Order taps_first = row_major(order.size());
  std::ranges::rotate(taps_first, taps_first.begin() + 1);

  const Rows x = read_rows(lowering, call.input(0), order);
  const Operand weights = read_optional(lowering, call.optional_input(1), taps_first);
  const Result result(lowering, order, {.residual = false});
  simd::Windows geometry = geometry_of(call, window_of(call));
  geometry.kind = kind_of(call);
  geometry.x_step = x.step;
  geometry.y_step = result.step();

  const auto run = [=](Buffers buffers) {
    const std::int64_t height = geometry.deep.output * geometry.vertical.output;
    const std::int64_t width = geometry.horizontal.output;
    // A window may be nearly all padding, and far larger than any image.
    const auto taps = [](const WindowAxis& axis) { return std::min(axis.size, axis.input); };
    const std::int64_t row_work = width * geometry.channels * taps(geometry.deep) *
                                  taps(geometry.vertical) * taps(geometry.horizontal);
    parallel_ranges(x.shape[0] * height, row_work, [&](std::int64_t first, std::int64_t last) {
      simd::Windows windows = geometry;
      windows.weights = floats(weights, buffers);
      windows.finish = result.finish(buffers);
      for (std::int64_t row = first; row < last; ++row) {
        windows.x = floats(x, buffers) + (row / height * x.layout.strides[0]);
        windows.y = result.at(buffers, row / height * height * width, 0);
        simd::slide_windows(windows, row % height);
        result.complete(buffers, {row * width, 0}, {width, geometry.channels});
      }
    });
  };
  result.emit(lowering, run, {x, weights});
}

void lower_depthwise_weight_gradient(const Call& call, Lowering& lowering) {
  // The rows that one float32 sum takes. Its length does not depend on the number of threads.
  constexpr std::int64_t rows_in_a_share = 32;
  const Order order = channels_last(call.shape(0).size());
  Order taps_first = row_major(order.size());
  std::ranges::rotate(taps_first, taps_first.begin() + 1);
  const Operand x = lowering.read(call.input(0), real, order);
  const Operand dy = lowering.read(call.input(1), real, order);
  const simd::Windows geometry = geometry_of(call, window_of_adjoint(call));
  const std::int64_t height = geometry.deep.output * geometry.vertical.output;
  const std::int64_t rows = x.shape[0] * height;
  const TileSize size{ceil_div(rows, rows_in_a_share), call.output().size()};
  const Operand shares = lowering.scratch({size.rows, size.columns}, real);
  const Operand result = lowering.write(call.output(), real, taps_first);
  const auto run = [=](Buffers buffers) {
    parallel_for(size.rows, [&](std::int64_t share) {
      float* const sums = floats(shares, buffers) + (share * size.columns);
      std::fill_n(sums, size.columns, 0.0F);
      simd::Windows windows = geometry;
      const Range own = part_of(rows, share, size.rows);
      for (std::int64_t row = own.first; row < own.last; ++row) {
        windows.x = floats(x, buffers) + (row / height * x.layout.strides[0]);
        windows.y = floats(dy, buffers) + (row / height * dy.layout.strides[0]);
        simd::add_weight_gradient(windows, row % height, sums);
      }
    });
    sum_rows(floats(shares, buffers), size.columns, size, floats(result, buffers));
  };
  lowering.emit(launch(run), {x, dy}, {shares, result});
}

void lower_max_pool_gradient(const Call& call, Lowering& lowering) {
  const Order order = channels_last(call.shape(0).size());
  const Operand x = lowering.read(call.input(0), real, order);
  const Operand dy = lowering.read(call.input(1), real, order);
  const Operand dx = lowering.write(call.output(), real, order);
  const auto run = [=, geometry = geometry_of(call, window_of(call))](Buffers buffers) {
    // Windows overlap, so an image is one task.
    parallel_for(x.shape[0], [&](std::int64_t image) {
      const std::int64_t size = x.layout.strides[0];
      simd::Windows windows = geometry;
      windows.x = floats(x, buffers) + (image * size);
      windows.y = floats(dy, buffers) + (image * dy.layout.strides[0]);
      float* sums = floats(dx, buffers) + (image * size);
      std::fill_n(sums, size, 0.0F);
      simd::spread_to_maxima(windows, sums);
    });
  };
  lowering.emit(launch(run), {x, dy}, {dx});
}

}  // namespace plait::cpu
