// Matmuls that the float32 GEMM does not serve: those of other dtypes, and those with one column.
#include "backends/cpu/launch.hpp"
#include "backends/cpu/simd/plain_gemm.hpp"
#include "backends/cpu/target.hpp"
#include "backends/cpu/threads.hpp"
#include "compiler/lowering/kernel_builder.hpp"
#include "ops/support.hpp"

namespace plait::cpu {

bool is_matrix_times_vector(const Call& call) {
  constexpr std::int64_t least_depth = 64;
  return call.output().shape(-1) == 1 && call.input(0).shape(-1) >= least_depth;
}

void lower_plain_matmul(const Call& call, Lowering& lowering) {
  // Enough rows to pay for packing a panel, and few enough columns to make many tasks.
  constexpr std::int64_t task_rows = 192;
  constexpr std::int64_t task_columns = 64;
  const Shape& shape = call.output().shape();
  const DType own = call.output().dtype();
  const DType dtype = bit_width(own) < 32 ? DType::int32 : own;
  const Operand a = lowering.read(call.input(0), dtype);
  const Operand b = lowering.read(call.input(1), dtype);
  const Operand y = lowering.write(call.output(), own, row_major(shape.size()));
  const Operand c = dtype == own ? y : lowering.scratch(shape, dtype);
  const Shape batch(shape.begin(), shape.end() - 2);
  const auto starts_of = [&](const Operand& x) {
    const Shape leading(x.shape.begin(), x.shape.end() - 2);
    return offsets_of(batch, {broadcast_strides(leading, x.layout.strides, batch)});
  };
  const std::int64_t rows = shape.end()[-2];
  const std::int64_t columns = shape.back();
  const std::int64_t depth = a.shape.back();
  const std::int64_t down = ceil_div(rows, task_rows);
  const std::int64_t across = ceil_div(columns, task_columns);
  const auto run = [=, a_starts = starts_of(a), b_starts = starts_of(b),
                    c_starts = starts_of(c)](Buffers buffers) {
    const auto block = [&](const Operand& x, std::int64_t start, std::int64_t row,
                           std::int64_t column) {
      const std::int64_t row_step = x.layout.strides.end()[-2];
      const std::int64_t column_step = x.layout.strides.back();
      const std::int64_t offset = start + (row * row_step) + (column * column_step);
      return simd::Block{x.address(buffers) + (offset * bit_width(dtype) / 8), row_step,
                         column_step};
    };
    const std::int64_t work = std::min(rows, task_rows) * depth;
    parallel_ranges(
        std::ssize(a_starts) * down * across, work, [&](std::int64_t task, std::int64_t last) {
          for (; task < last; ++task) {
            const std::int64_t item = task / across / down;
            const Range band = part_of(rows, task / across % down, down);
            const std::int64_t column = task % across * task_columns;
            simd::plain_gemm(dtype, {block(a, a_starts[item], band.first, 0),
                                     block(b, b_starts[item], 0, column),
                                     block(c, c_starts[item], band.first, column), band.size(),
                                     std::min(task_columns, columns - column), depth});
          }
        });
  };
  lowering.emit(launch(run), {a, b}, {c});
  if (dtype != own) lowering.emit(target().compile(copy_kernel(c, y)), {c}, {y});
}

}  // namespace plait::cpu
