// The layers on codes that treat each channel by itself: depthwise convolution, and tables.
#include "backends/cpu/memory.hpp"
#include "backends/cpu/ops/integer_result.hpp"
#include "backends/cpu/simd/windows.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/quantization/integer.hpp"

namespace plait::cpu {
namespace {

const std::uint8_t* codes_in(const Operand& x, Buffers buffers) {
  return reinterpret_cast<const std::uint8_t*>(x.address(buffers));
}

/// A task converts a band of the image to floats in its own cache, and runs the float kernel on it.
struct IntegerDepthwise {
  simd::Windows geometry;
  Operand x;
  Operand weights;
  IntegerResult result;

  void operator()(Buffers buffers) const {
    // Most of a second-level cache. Each band converts its first few rows again.
    constexpr std::int64_t band_floats = 64 << 10;
    const WindowAxis& down = geometry.vertical;
    const std::int64_t line = geometry.horizontal.input * geometry.channels;
    const std::int64_t height =
        std::max<std::int64_t>(band_floats / line / down.stride, down.span());
    const std::int64_t bands =
        std::min(round_up(ceil_div(down.output, height), ceil_div(get_num_threads(), x.shape[0])),
                 down.output);
    parallel_for(x.shape[0] * bands, [&](std::int64_t i) {
      run_band(buffers, i / bands, part_of(down.output, i % bands, bands));
    });
  }

  void run_band(Buffers buffers, std::int64_t image, Range rows) const {
    simd::Windows w = geometry;
    const std::int64_t line = w.horizontal.input * w.channels;
    const std::int64_t width = w.horizontal.output;
    const std::int64_t top =
        std::clamp<std::int64_t>(w.vertical.position(rows.first, 0), 0, w.vertical.input);
    const std::int64_t bottom = std::clamp(
        w.vertical.position(rows.last - 1, w.vertical.size - 1) + 1, top, w.vertical.input);
    float* const sums = thread_floats((width * w.channels) + ((bottom - top) * line));
    float* const band = sums + (width * w.channels);
    simd::centre_codes(codes_in(x, buffers) + (((image * w.vertical.input) + top) * line),
                       result.a_zero(buffers), band, (bottom - top) * line);
    w.weights = floats(weights, buffers);
    w.x = band;
    w.y = sums;
    w.vertical.input = bottom - top;
    for (std::int64_t row = rows.first; row < rows.last; ++row) {
      // Each row is the first of an image that starts further up.
      w.vertical.before = top - geometry.vertical.position(row, 0);
      simd::slide_windows(w, 0);
      result.write(buffers, {sums, w.channels, width, w.channels},
                   {((image * geometry.vertical.output) + row) * width, 0});
    }
  }
};

}  // namespace

bool claims_integer_depthwise(const Call& call) {
  // float32 holds a sum of this many products of codes exactly.
  constexpr std::int64_t most_taps = 256;
  const Tensor& filters = call.input(integer_product::b);
  return filters.ndim() <= 4 && filters.size() / filters.shape(0) <= most_taps;
}

void lower_integer_depthwise(const Call& call, Lowering& lowering) {
  const Window window = window_of(call);
  const Order order = channels_last(call.shape(0).size());
  Order taps_first = row_major(order.size());
  std::ranges::rotate(taps_first, taps_first.begin() + 1);
  const Operand x = lowering.read(call.input(integer_product::a), DType::uint8, order);
  const Operand weights = lowering.read(call.input(integer_product::b), real, taps_first);
  const simd::Windows geometry{.vertical = window.size() == 2 ? window.front() : WindowAxis(),
                               .horizontal = window.back(),
                               .channels = x.shape[1]};
  const IntegerResult result(call, lowering, order);
  result.emit(lowering, IntegerDepthwise{geometry, x, weights, result}, {x, weights});
}

void lower_lookup(const Call& call, Lowering& lowering) {
  const Operand found = lowering.read(call.input(0));
  const Order order = order_of(found.shape, found.layout.strides);
  const Operand x = lowering.read(call.input(0), DType::uint8, order);
  const Operand table = lowering.read(call.input(1), DType::uint8, row_major(1));
  const Operand y = lowering.write(call.output(), DType::uint8, order);
  const auto run = [=](Buffers buffers) {
    constexpr std::int64_t codes_in_a_task = 32 << 10;
    parallel_parts(
        element_count(x.shape), codes_in_a_task, [&](std::int64_t first, std::int64_t last) {
          simd::look_up(codes_in(x, buffers) + first, codes_in(table, buffers),
                        reinterpret_cast<std::uint8_t*>(y.address(buffers)) + first, last - first);
        });
  };
  lowering.emit(launch(run), {x, table}, {y});
}

}  // namespace plait::cpu
