// Writes at indices, in order. Threads divide the lines along the axis, which cannot collide.

#include "backends/cpu/interpreter/tile.hpp"
#include "backends/cpu/launch.hpp"
#include "backends/cpu/target.hpp"
#include "backends/cpu/threads.hpp"
#include "compiler/lowering/kernel_builder.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// The operands, with strides for each axis of `points`.
struct Overwrite {
  Shape points;
  std::size_t axis;
  Operand indices;
  /// If undefined, the position of each index is written.
  Operand updates;
  Operand result;

  /// Writes the lines that differ only along the last of the other axes, a band at a time.
  void operator()(Buffers buffers) const {
    // Lines that are neighbours in memory then share their cache lines.
    constexpr std::int64_t most_lines = 256;
    const std::int64_t band = axis + 1 < points.size() ? std::min(points.back(), most_lines) : 1;
    Shape tasks = points;
    tasks[axis] = 1;
    tasks.back() = ceil_div(tasks.back(), band);
    parallel_ranges(
        element_count(tasks), points[axis] * band, [&](std::int64_t task, std::int64_t last) {
          for (; task < last; ++task) {
            const auto start = [&](const Operand& x) -> Tile {
              if (!x.defined()) return {};
              const Strides& strides = x.layout.strides;
              std::int64_t offset = 0;
              for (std::int64_t i = std::ssize(tasks), rest = task; i-- > 0; rest /= tasks[i])
                offset += rest % tasks[i] * strides[i] * (i + 1 == std::ssize(tasks) ? band : 1);
              return {advanced(x.address(buffers), x.dtype, offset), x.dtype, strides[axis],
                      strides.back()};
            };
            const std::int64_t lines =
                band == 1 ? 1 : std::min(band, points.back() - (task % tasks.back() * band));
            auto write = width_of(result.dtype) == 4 ? &Overwrite::write<std::uint32_t>
                                                     : &Overwrite::write<std::uint64_t>;
            if (width_of(result.dtype) == 2) write = &Overwrite::write<std::uint16_t>;
            if (width_of(result.dtype) == 1) write = &Overwrite::write<std::uint8_t>;
            (this->*write)(start(indices), start(updates), start(result), lines);
          }
        });
  }

  /// The tiles' rows run along the axis.
  template <class T>
  void write(Tile at, Tile from, Tile to, std::int64_t lines) const {
    const auto* const index = reinterpret_cast<const std::int64_t*>(at.data);
    const auto* const values = reinterpret_cast<const T*>(from.data);
    const std::int64_t size = result.shape[axis];
    const std::int64_t count = points[axis];
    const auto put = [=](std::int64_t i, std::int64_t j) {
      const std::int64_t place =
          resolve_index(index[(i * at.row_step) + (j * at.column_step)], size);
      reinterpret_cast<T*>(to.data)[(place * to.row_step) + (j * to.column_step)] =
          values != nullptr ? values[(i * from.row_step) + (j * from.column_step)]
                            : static_cast<T>(i);
    };
    for (std::int64_t i = 0; i < count && lines == 1; ++i) put(i, 0);
    for (std::int64_t i = 0; i < count && lines > 1; ++i) {
      for (std::int64_t j = 0; j < lines; ++j) put(i, j);
    }
  }
};

void emit_overwrite(const Call& call, Lowering& lowering, const Operand& result, Operand indices,
                    Operand updates) {
  const int axis = call.axis();
  Shape points = result.shape;
  points[axis] = indices.shape[axis];
  for (Operand* x : {&indices, &updates}) {
    if (x->defined()) x->layout.strides = broadcast_strides(x->shape, x->layout.strides, points);
  }
  lowering.emit(launch(Overwrite{points, static_cast<std::size_t>(axis), indices, updates, result}),
                {indices, updates, result}, {result});
}

}  // namespace

void lower_overwrite(const Call& call, Lowering& lowering) {
  const Tensor& y = call.output();
  const Operand x = lowering.read(call.input(0), y.dtype());
  const Operand indices = lowering.read(call.input(1), DType::int64);
  const Operand updates = lowering.read(call.input(2), y.dtype());
  const Operand result = lowering.write(y, y.dtype(), row_major(y.ndim()));
  lowering.emit(target().compile(copy_kernel(x, result)), {x}, {result}, "copy");
  emit_overwrite(call, lowering, result, indices, updates);
}

void lower_last_writers(const Call& call, Lowering& lowering) {
  const Tensor& y = call.output();
  const Operand places = lowering.read(call.input(0), DType::int64);
  const Operand result = lowering.write(y, y.dtype(), row_major(y.ndim()));
  KernelBuilder fill(y.shape());
  fill.store(fill.constant(-1, y.dtype()), result);
  lowering.emit(target().compile(fill.finish(row_major(y.ndim()))), {}, {result}, "fill");
  emit_overwrite(call, lowering, result, places, {});
}

}  // namespace plait::cpu
