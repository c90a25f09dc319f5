// Global average pooling, which squeeze-and-excitation does in every block. The pixels are divided
// among the threads as in the neighbouring layers, so that each thread finds them in its own cache.
#include "backends/cpu/interpreter/tile.hpp"
#include "backends/cpu/launch.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// A thread's pixels are read once for each vector of channels, so they must stay in the cache.
constexpr std::int64_t most_pixels = 256;

}  // namespace

void lower_image_mean(const Call& call, Lowering& lowering) {
  const Shape& shape = call.shape(0);
  const Order order = channels_last(shape.size());
  const Rows x = read_rows(lowering, call.input(0), order);
  const std::int64_t batch = shape[0];
  const std::int64_t channels = shape[1];
  const std::int64_t pixels = element_count(shape) / batch / channels;
  const std::int64_t shares =
      std::min(round_up(ceil_div(pixels, most_pixels), ceil_div(get_num_threads(), batch)), pixels);
  const Operand sums = lowering.scratch({batch, shares, channels}, real);
  const Operand y = lowering.write(call.output(), real, order);
  const auto run = [=](Buffers buffers) {
    parallel_ranges(batch * shares, pixels / shares * channels, [&](auto first, auto last) {
      for (std::int64_t i = first; i < last; ++i) {
        const Range own = part_of(pixels, i % shares, shares);
        sum_rows(floats(x, buffers) + (((i / shares * pixels) + own.first) * x.step), x.step,
                 {own.size(), channels}, floats(sums, buffers) + (i * channels));
      }
    });
    for (std::int64_t image = 0; image < batch; ++image) {
      float* const mean = floats(y, buffers) + (image * channels);
      sum_rows(floats(sums, buffers) + (image * shares * channels), channels, {shares, channels},
               mean);
      for (std::int64_t i = 0; i < channels; ++i) mean[i] /= static_cast<float>(pixels);
    }
  };
  lowering.emit(launch(run), {x}, {sums, y});
}

}  // namespace plait::cpu
