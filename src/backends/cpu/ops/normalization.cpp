#include "backends/cpu/launch.hpp"
#include "backends/cpu/simd/normalize.hpp"
#include "backends/cpu/threads.hpp"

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
  emit_rows(call, lowering, {weight, bias},
            [=](Buffers buffers, const float* x, float* y, std::int64_t length) {
              simd::layer_norm(x, y, length, floats(weight, buffers), floats(bias, buffers), eps);
            });
}

}  // namespace plait::cpu
