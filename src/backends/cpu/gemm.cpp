#include "backends/cpu/gemm.hpp"

#include "backends/cpu/interpreter.hpp"
#include "backends/cpu/threads.hpp"

namespace plait::cpu {
namespace {

/// About a microsecond of one core, in multiply-adds: less is not worth a task.
constexpr std::int64_t least_task_work = 1 << 16;
/// So that threads which run at different speeds can even out.
constexpr std::int64_t tasks_per_thread = 4;
/// The floats of `a` that stay in the second-level cache while all panels pass over them.
constexpr std::int64_t resident_floats = 32 << 10;
/// Enough rows to hide the time that a panel takes to come from memory.
constexpr std::int64_t most_rows = 256;

class GemmLaunch {
 public:
  GemmLaunch(Gemm gemm, const Order& order, Lowering& lowering) : gemm_(std::move(gemm)) {
    const Epilogue epilogue = lowering.epilogue(order.back(), {});
    bias_ = read_optional(lowering, epilogue.bias);
    residual_ = read_optional(lowering, epilogue.residual, order);
    lowest_ = epilogue.lowest;
    highest_ = epilogue.highest;
    c_ = lowering.write(epilogue.result, real, order);
    c_step_ = c_.shape[order.back()];
    if (std::optional<Kernel> rest = lowering.take_rest()) rest_.emplace(std::move(*rest));
  }

  [[nodiscard]] std::vector<Operand> reads() const { return {gemm_.a, gemm_.b, bias_, residual_}; }
  [[nodiscard]] const Operand& result() const { return c_; }

  /// Neighbouring tasks share their rows, so each thread keeps to its own part of an image from one
  /// layer to the next. Where the weights are the larger operand, each keeps to its own panels.
  void operator()(Buffers buffers) const {
    const Panels& panels = gemm_.panels;
    const std::int64_t rows = std::ssize(gemm_.row_offsets);
    const std::int64_t tile = panels.kernel().tile_rows;
    const std::int64_t wanted_tasks =
        ceil_div(get_num_threads() * tasks_per_thread, std::ssize(gemm_.items));
    const bool by_rows = rows > panels.columns();
    const std::int64_t fitting =
        by_rows ? std::clamp(resident_floats / panels.depth(), 8 * tile, most_rows) : most_rows;
    std::int64_t bands = std::max(ceil_div(rows, fitting), ceil_div(wanted_tasks, panels.count()));
    if (by_rows) bands = round_up(bands, get_num_threads());
    const std::int64_t tiles = ceil_div(rows, tile);
    bands = std::min(bands, tiles);

    const std::int64_t blocks = std::ssize(gemm_.items) * bands * panels.count();
    const std::int64_t stretch = ceil_div(
        least_task_work, ceil_div(std::max(rows, tile) * panels.size(), bands * panels.count()));
    parallel_for(ceil_div(blocks, stretch), [&](std::int64_t task) {
      for (std::int64_t block = task * stretch; block < std::min((task + 1) * stretch, blocks);
           ++block) {
        const std::int64_t within = block % (bands * panels.count());
        const std::int64_t band = by_rows ? within / panels.count() : within % bands;
        const std::int64_t first = band * tiles / bands * tile;
        const std::int64_t last = std::min((band + 1) * tiles / bands * tile, rows);
        run_block(buffers, gemm_.items[block / (bands * panels.count())], first, last - first,
                  by_rows ? within % panels.count() : within / bands);
      }
    });
  }

 private:
  void run_block(Buffers buffers, const Gemm::Item& item, std::int64_t row, std::int64_t rows,
                 std::int64_t panel) const {
    const Panels& panels = gemm_.panels;
    const std::int64_t corner = ((item.first_row + row) * c_step_) + item.first_column;
    panels.multiply(
        panel, {.a = floats(gemm_.a, buffers) + item.a_offset,
                .row_offsets = &gemm_.row_offsets[row],
                .depth_offsets = gemm_.depth_offsets.data(),
                .b = floats(gemm_.b, buffers) + (item.b_matrix * panels.size()),
                .c = floats(c_, buffers) + corner,
                .c_step = c_step_,
                .rows = rows,
                .bias = bias_.defined() ? floats(bias_, buffers) + item.first_column : nullptr,
                .residual = residual_.defined() ? floats(residual_, buffers) + corner : nullptr,
                .lowest = lowest_,
                .highest = highest_});
    if (rest_)
      rest_->run_block(buffers,
                       {item.first_row + row, item.first_column + panels.first_column(panel)},
                       {rows, panels.columns_in(panel)});
  }

  Gemm gemm_;
  Operand bias_;
  Operand residual_;
  Operand c_;
  std::int64_t c_step_ = 0;
  float lowest_ = 0;
  float highest_ = 0;
  std::optional<Interpreter> rest_;
};

}  // namespace

void emit_gemm(Gemm gemm, const Order& order, Lowering& lowering) {
  GemmLaunch body(std::move(gemm), order, lowering);
  const std::vector<Operand> reads = body.reads();
  const Operand result = body.result();
  lowering.emit(launch(std::move(body)), reads, {result});
}

}  // namespace plait::cpu
