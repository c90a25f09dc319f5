// The reductions that have kernels of their own: softmax, layer and RMS norm, and global average
// pooling.
#include "backends/cpu/interpreter/tile.hpp"
#include "backends/cpu/launch.hpp"
#include "backends/cpu/simd/normalize.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/records.hpp"

namespace plait::cpu {
namespace {

/// Emits `normalize(buffers, x, y, length)` for each row: the call's axis and all later ones.
template <class Normalize>
void emit_rows(const Call& call, Lowering& lowering, std::vector<Operand> reads,
               const Normalize& normalize) {
  // A row is read about this many times over.
  constexpr std::int64_t passes = 3;
  const Shape& shape = call.shape(0);
  const std::int64_t length = element_count({shape.begin() + call.axis(), shape.end()});
  const std::int64_t rows = element_count(shape) / length;
  const Operand x = lowering.read(call.input(0), real, row_major(shape.size()));
  const Operand y = lowering.write(call.output(), real, row_major(shape.size()));
  const auto run = [=](Buffers buffers) {
    parallel_ranges(rows, passes * length, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t row = first; row < last; ++row) {
        normalize(buffers, floats(x, buffers) + (row * length), floats(y, buffers) + (row * length),
                  length);
      }
    });
  };
  reads.push_back(x);
  lowering.emit(launch(run), reads, {y});
}

}  // namespace

void lower_log_softmax(const Call& call, Lowering& lowering) {
  emit_rows(call, lowering, {},
            [](Buffers /*buffers*/, const float* x, float* y, std::int64_t length) {
              simd::log_softmax(x, y, length);
            });
}

void lower_softmax(const Call& call, Lowering& lowering) {
  emit_rows(call, lowering, {},
            [](Buffers /*buffers*/, const float* x, float* y, std::int64_t length) {
              simd::softmax(x, y, length, {});
            });
}

void lower_layer_norm(const Call& call, Lowering& lowering) {
  const Operand weight = read_optional(lowering, call.optional_input(1));
  const Operand bias = read_optional(lowering, call.optional_input(2));
  const auto eps = static_cast<float>(call.attr<double>("eps"));
  const bool centres = is_op(call.output(), layer_norm_op);
  emit_rows(call, lowering, {weight, bias},
            [=](Buffers buffers, const float* x, float* y, std::int64_t length) {
              simd::layer_norm(x, y, length, floats(weight, buffers), floats(bias, buffers), eps,
                               centres);
            });
}

// Squeeze-and-excitation does this in every block. The pixels are divided among the threads as in
// the neighbouring layers, so that each thread finds them in its own cache.
void lower_image_mean(const Call& call, Lowering& lowering) {
  // A thread's pixels are read once for each vector of channels, so they must stay in the cache.
  constexpr std::int64_t most_pixels = 256;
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
