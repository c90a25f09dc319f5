// A recurrent layer whose input is already projected, as one launch for all of its steps.
#include "ops/recurrent/recurrence.hpp"

#include "backends/cpu/ops/panels.hpp"
#include "backends/cpu/simd/cells.hpp"
#include "backends/cpu/threads.hpp"
#include "ops/support.hpp"

namespace plait::cpu {
namespace {

/// A thread that has this many sequences runs all their steps alone, and never waits for another.
/// With fewer, it would spend its time on loading weights, so the threads divide the hidden units.
constexpr std::int64_t sequences_in_a_band = 12;
/// Threads meet after each step, which costs about as much as this many multiply-adds of one row.
constexpr std::int64_t least_work_in_a_step = 24 << 10;

struct RecurrentLayer {
  simd::Cell cell;
  bool reverse;
  /// The projected input, [steps, batch, gates · hidden].
  Operand inputs;
  /// One packed [hidden, hidden] matrix for each gate.
  Panels panels;
  Operand weights;
  /// Any of these may be undefined.
  Operand bias;
  Operand first_h;
  Operand first_c;
  Operand lengths;
  Operand mask;
  Operand result;
  /// Scratch memory: [batch, gates · hidden], and the hidden state before and after a step, and
  /// after a GRU's reset, as [3, batch, hidden].
  Operand sums;
  Operand states;

  std::int64_t steps = inputs.shape[0];
  std::int64_t batch = inputs.shape[1];
  std::int64_t width = inputs.shape[2];
  std::int64_t hidden = panels.columns();
  std::vector<std::int64_t> row_offsets = offsets_of({batch}, {{hidden}});
  std::vector<std::int64_t> depth_offsets = offsets_of({hidden}, {{1}});

  /// One pass over the hidden units of a band of sequences, within one step.
  struct Pass {
    simd::Cell cell;
    Range gates;
    Range rows;
    std::int64_t time;
    /// What the weights of `gates` multiply.
    const float* operand;
    const float* h;
    float* next_h;
  };

  void operator()(Buffers buffers) const {
    for (std::int64_t row = 0; lengths.defined() && row < batch; ++row)
      resolve_index(length_of(buffers, row), steps + 1, false);
    const std::int64_t threads = get_num_threads();
    const std::int64_t bands = batch >= threads * sequences_in_a_band ? threads : 1;
    const std::int64_t parts =
        std::clamp<std::int64_t>(batch * width * hidden / least_work_in_a_step, 1,
                                 std::min(threads / bands, panels.count()));
    parallel_for(bands, [&](std::int64_t i) { run(buffers, part_of(batch, i, bands), parts); });
  }

  [[nodiscard]] std::int64_t length_of(Buffers buffers, std::int64_t row) const {
    return lengths.defined() ? reinterpret_cast<const std::int64_t*>(lengths.address(buffers))[row]
                             : steps;
  }

  [[nodiscard]] float* slab(Buffers buffers, const Operand& x, std::int64_t i) const {
    return floats(x, buffers) + (i * batch * hidden);
  }

  /// Runs all steps of the sequences `rows`, with each step's hidden units in `parts` tasks.
  void run(Buffers buffers, Range rows, std::int64_t parts) const {
    const auto copy_rows = [&](const float* source, float* destination) {
      const std::int64_t first = rows.first * hidden;
      if (source == nullptr) {
        std::fill_n(destination + first, rows.size() * hidden, 0.0F);
      } else {
        std::copy_n(source + first, rows.size() * hidden, destination + first);
      }
    };
    float* h = slab(buffers, states, 0);
    float* next_h = slab(buffers, states, 1);
    float* reset_h = slab(buffers, states, 2);
    copy_rows(floats(first_h, buffers), h);
    if (cell == simd::Cell::lstm)
      copy_rows(floats(first_c, buffers), slab(buffers, result, steps + 1));

    for (std::int64_t step = 0; step < steps; ++step, std::swap(h, next_h)) {
      const auto run_pass = [&](const Pass& pass) {
        parallel_for(parts, [&](std::int64_t part) {
          const Range own = part_of(panels.count(), part, parts);
          // Going to and fro starts each step on the weights that are still in the cache.
          for (std::int64_t i = 0; i < own.size(); ++i)
            advance(buffers, pass, step % 2 == 0 ? own.first + i : own.last - 1 - i);
        });
      };
      const std::int64_t time = reverse ? steps - 1 - step : step;
      if (cell == simd::Cell::gru_after_reset) {
        run_pass({simd::Cell::gru_reset, {0, 2}, rows, time, h, h, reset_h});
        run_pass({cell, {2, 3}, rows, time, reset_h, h, next_h});
      } else {
        run_pass({cell, {0, width / hidden}, rows, time, h, h, next_h});
      }
    }
    copy_rows(h, slab(buffers, result, steps));
  }

  /// Does the pass for the hidden units of one panel.
  void advance(Buffers buffers, const Pass& pass, std::int64_t panel) const {
    for (std::int64_t gate = pass.gates.first; gate < pass.gates.last; ++gate) {
      const simd::Finish finish{floats(bias, buffers)};
      panels.multiply(panel, {pass.operand, &row_offsets[pass.rows.first], depth_offsets.data(),
                              floats(weights, buffers) + (gate * panels.size()),
                              floats(sums, buffers) + (pass.rows.first * width) + (gate * hidden),
                              width, pass.rows.size(), finish.at(0, gate * hidden)});
    }
    const std::int64_t first = panels.first_column(panel);
    const std::int64_t count = panels.columns_in(panel);
    for (std::int64_t row = pass.rows.first; row < pass.rows.last; ++row) {
      const std::int64_t unit = (row * hidden) + first;
      const std::int64_t item = (pass.time * batch) + row;
      const bool has_ended = pass.time >= length_of(buffers, row);
      if (has_ended || (mask.defined() && mask.address(buffers)[item] == std::byte{})) {
        std::copy_n(pass.h + unit, count, pass.next_h + unit);
      } else {
        float* c = cell == simd::Cell::lstm ? slab(buffers, result, steps + 1) + unit : nullptr;
        simd::advance_cell(pass.cell, {floats(inputs, buffers) + (item * width) + first,
                                       floats(sums, buffers) + (row * width) + first, hidden,
                                       pass.h + unit, c, pass.next_h + unit, count});
      }
      if (pass.cell == simd::Cell::gru_reset) continue;
      float* output = slab(buffers, result, pass.time) + unit;
      has_ended ? std::fill_n(output, count, 0.0F) : std::copy_n(pass.next_h + unit, count, output);
    }
  }
};

simd::Cell cell_of(const RecurrenceOptions& options) {
  if (options.kind == CellKind::lstm) return simd::Cell::lstm;
  if (options.kind == CellKind::gru)
    return options.resets_first ? simd::Cell::gru_after_reset : simd::Cell::gru;
  return options.activations.empty() ? simd::Cell::rnn_tanh : simd::Cell::rnn_relu;
}

}  // namespace

void lower_recurrence(const Call& call, Lowering& lowering) {
  using namespace recurrence;
  const Tensors in = recurrence_inputs(call);
  const RecurrenceOptions options = recurrence_options(call);
  const auto read = [&](Input i, DType dtype = real) {
    return read_optional(lowering, in[i], {}, dtype);
  };
  const Shape& shape = call.shape(sequence);
  const std::int64_t hidden = in[weight_hh].shape(1);
  Panels panels(hidden, hidden);
  const Operand weights =
      read_panels(lowering, in[weight_hh], std::nullopt, panels, [&](const Strides& strides) {
        return Matrices{offsets_of({gates_of(options.kind)}, {{hidden * strides[0]}}), strides[1],
                        strides[0]};
      });
  const RecurrentLayer layer{cell_of(options),
                             options.reverse,
                             read(sequence),
                             panels,
                             weights,
                             read(bias_hh),
                             read(first_h),
                             read(first_c),
                             read(step_counts, DType::int64),
                             read(step_mask, DType::bool_),
                             lowering.write(call.output(), real, row_major(3)),
                             lowering.scratch({shape[1], shape[2]}, real),
                             lowering.scratch({3, shape[1], hidden}, real)};
  lowering.emit(
      launch(layer),
      {layer.inputs, weights, layer.bias, layer.first_h, layer.first_c, layer.lengths, layer.mask},
      {layer.result, layer.sums, layer.states});
}

}  // namespace plait::cpu
