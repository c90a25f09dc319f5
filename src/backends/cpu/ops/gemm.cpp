#include "backends/cpu/ops/gemm.hpp"

#include "backends/cpu/ops/result.hpp"
#include "backends/cpu/threads.hpp"

namespace plait::cpu {
namespace {

/// About a microsecond of one core, in multiply-adds: less is not worth a task.
constexpr std::int64_t least_task_work = 1 << 16;
/// Several tasks per thread balance the load when threads run at different speeds.
constexpr std::int64_t tasks_per_thread = 4;
/// The floats of `a` that stay in the second-level cache while all panels pass over them.
constexpr std::int64_t resident_floats = 32 << 10;
/// Enough rows to hide the time that a panel takes to come from memory.
constexpr std::int64_t most_rows = 256;
/// With this many rows for each thread, reading all the weights costs less than fetching the other
/// threads' codes from their caches.
constexpr std::int64_t enough_rows_of_codes = 48;

struct GemmLaunch {
  Gemm gemm;
  Result result;

  void operator()(Buffers buffers) const {
    for_each_block(gemm, [&](const Gemm::Block& block) { run_block(buffers, block); });
  }

  void run_block(Buffers buffers, const Gemm::Block& block) const {
    const auto& [item, row, rows, panel] = block;
    const Panels& panels = gemm.panels;
    const std::int64_t top = item.first_row + row;
    panels.multiply(panel, {.a = floats(gemm.a, buffers) + item.a_offset,
                            .row_offsets = &gemm.row_offsets[row],
                            .depth_offsets = gemm.depth_offsets.data(),
                            .b = floats(gemm.b, buffers) + (item.b_matrix * panels.size()),
                            .c = result.at(buffers, top, item.first_column),
                            .c_step = result.step(),
                            .rows = rows,
                            .finish = result.finish(buffers).at(top, item.first_column),
                            .padding = {gemm.outside.empty() ? nullptr : &gemm.outside[row],
                                        std::ssize(gemm.zeros), gemm.zeros.data()}});
    result.complete(buffers, {top, item.first_column + panels.first_column(panel)},
                    {rows, panels.columns_in(panel)});
  }
};

}  // namespace

// Neighbouring tasks share their rows, so each thread keeps to its own part of an image from one
// layer to the next. Where the weights are the larger operand, each keeps to its own panels.
void for_each_block(const Gemm& gemm, const std::function<void(const Gemm::Block&)>& run) {
  const Panels& panels = gemm.panels;
  const std::int64_t threads = get_num_threads();
  const std::int64_t rows = std::ssize(gemm.row_offsets);
  const std::int64_t tile = panels.kernel().tile_rows;
  const std::int64_t wanted_tasks = ceil_div(threads * tasks_per_thread, std::ssize(gemm.items));
  const bool by_rows =
      rows > panels.columns() || (panels.has_bytes() && rows >= threads * enough_rows_of_codes);
  const std::int64_t fitting =
      by_rows ? std::clamp(resident_floats / panels.depth(), 8 * tile, most_rows) : most_rows;
  std::int64_t bands = std::max(ceil_div(rows, fitting), ceil_div(wanted_tasks, panels.count()));
  if (by_rows) bands = round_up(bands, threads);
  bands = std::min(bands, ceil_div(rows, tile));
  // A short band had better cut a tile than be a whole tile taller than the next band.
  const std::int64_t unit = rows / bands < 8 * tile ? 1 : tile;
  const std::int64_t units = ceil_div(rows, unit);

  const std::int64_t blocks = std::ssize(gemm.items) * bands * panels.count();
  const std::int64_t block_work =
      ceil_div(std::max(rows, tile) * panels.size(), bands * panels.count());
  parallel_parts(blocks, ceil_div(least_task_work, block_work), [&](auto block, auto end) {
    for (; block < end; ++block) {
      const std::int64_t within = block % (bands * panels.count());
      const std::int64_t band = by_rows ? within / panels.count() : within % bands;
      const std::int64_t first = band * units / bands * unit;
      const std::int64_t last = std::min((band + 1) * units / bands * unit, rows);
      run({gemm.items[block / (bands * panels.count())], first, last - first,
           by_rows ? within % panels.count() : within / bands});
    }
  });
}

void emit_gemm(Gemm gemm, const Order& order, Lowering& lowering) {
  const Result result(lowering, order);
  const std::vector operands{gemm.a, gemm.b};
  result.emit(lowering, GemmLaunch{std::move(gemm), result}, operands);
}

}  // namespace plait::cpu
