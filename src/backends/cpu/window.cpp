#include "backends/cpu/interpreter.hpp"
#include "backends/cpu/launch.hpp"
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

}  // namespace

void lower_window(const Call& call, Lowering& lowering) {
  const Window window = window_of(call);
  const Order order = channels_last(call.shape(0).size());
  Order taps_first = row_major(order.size());
  std::ranges::rotate(taps_first, taps_first.begin() + 1);

  const Epilogue epilogue = lowering.epilogue(1, {.residual = false});
  const Operand x = lowering.read(call.input(0), real, order);
  const Operand weights = read_optional(lowering, call.optional_input(1), taps_first);
  const Operand bias = read_optional(lowering, epilogue.bias);
  const Operand y = lowering.write(epilogue.result, real, order);
  std::optional<Interpreter> rest;
  if (std::optional<Kernel> kernel = lowering.take_rest()) rest.emplace(std::move(*kernel));
  const simd::Windows geometry{.kind = kind_of(call),
                               .vertical = window.size() == 2 ? window.front() : WindowAxis(),
                               .horizontal = window.back(),
                               .channels = x.shape[1],
                               .lowest = epilogue.lowest,
                               .highest = epilogue.highest};

  const auto run = [=](Buffers buffers) {
    const std::int64_t height = geometry.vertical.output;
    const std::int64_t width = geometry.horizontal.output;
    const std::int64_t row_work =
        width * geometry.channels * geometry.vertical.size * geometry.horizontal.size;
    parallel_stretches(x.shape[0] * height, row_work, [&](std::int64_t first, std::int64_t last) {
      simd::Windows windows = geometry;
      windows.weights = floats(weights, buffers);
      windows.bias = floats(bias, buffers);
      for (std::int64_t row = first; row < last; ++row) {
        windows.x = floats(x, buffers) + (row / height * x.layout.strides[0]);
        windows.y = floats(y, buffers) + (row / height * y.layout.strides[0]);
        simd::slide_windows(windows, row % height);
      }
      if (rest)
        rest->run_block(buffers, {first * width, 0}, {(last - first) * width, geometry.channels});
    });
  };
  lowering.emit(launch(run), {x, weights, bias}, {y});
}

}  // namespace plait::cpu
