// The layers on codes that only pick or replace them: max pooling, and tables.
#include "backends/cpu/launch.hpp"
#include "backends/cpu/simd/codes.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/convolution/window.hpp"

namespace plait::cpu {

void lower_max_pool_of_codes(const Call& call, Lowering& lowering) {
  const Order order = channels_last(call.shape(0).size());
  const Operand x = lowering.read(call.input(0), DType::uint8, order);
  const Operand y = lowering.write(call.output(), DType::uint8, order);
  const auto run = [=, plane = Plane(window_of(call))](Buffers buffers) {
    const WindowAxis& down = plane.vertical;
    const WindowAxis& across = plane.horizontal;
    const std::int64_t channels = x.shape[1];
    const std::int64_t line = across.input * channels;
    parallel_ranges(x.shape[0] * down.output, line, [&](std::int64_t first, std::int64_t last) {
      std::vector<std::uint8_t> tallest(line);
      std::vector<const std::uint8_t*> sources;
      // The largest codes along one axis of window `i`, in arrays of `length` codes.
      const auto pool = [&](const WindowAxis& axis, std::int64_t i, const std::uint8_t* from,
                            std::uint8_t* to, std::int64_t length) {
        sources.clear();
        for (auto [tap, end] = axis.taps(i); tap < end; ++tap)
          sources.push_back(from + (axis.position(i, tap) * length));
        simd::largest_codes(sources, to, length);
      };
      for (std::int64_t row = first; row < last; ++row) {
        pool(down, row % down.output,
             elements<std::uint8_t>(x, buffers) + (row / down.output * down.input * line),
             tallest.data(), line);
        for (std::int64_t i = 0; i < across.output; ++i)
          pool(across, i, tallest.data(),
               elements<std::uint8_t>(y, buffers) + (((row * across.output) + i) * channels),
               channels);
      }
    });
  };
  lowering.emit(launch(run), {x}, {y});
}

void lower_lookup(const Call& call, Lowering& lowering) {
  const Operand found = lowering.read(call.input(0));
  const Order order = order_of(found.shape, found.layout.strides);
  const Operand x = lowering.read(call.input(0), DType::uint8, order);
  const Operand table = lowering.read(call.input(1), DType::uint8, row_major(1));
  const Operand y = lowering.write(call.output(), DType::uint8, order);
  const auto run = [=](Buffers buffers) {
    constexpr std::int64_t codes_in_a_task = 32 << 10;
    parallel_parts(element_count(x.shape), codes_in_a_task,
                   [&](std::int64_t first, std::int64_t last) {
                     simd::look_up(elements<std::uint8_t>(x, buffers) + first,
                                   elements<std::uint8_t>(table, buffers),
                                   elements<std::uint8_t>(y, buffers) + first, last - first);
                   });
  };
  lowering.emit(launch(run), {x, table}, {y});
}

}  // namespace plait::cpu
