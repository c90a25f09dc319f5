// The public RNN, GRU and LSTM functions: layers and directions, each one call of recur().
#include <array>

#include "ops/indexing/checks.hpp"
#include "ops/records.hpp"
#include "ops/recurrent/recurrence.hpp"
#include "ops/support.hpp"
#include "plait/random.hpp"

namespace plait {
namespace {

/// One call of a stack of layers, on sequences of [steps, batch, size].
struct Stack {
  CellKind kind;
  const Tensors& weights;
  /// The hidden and the cell states: [layers · directions, batch, hidden size], or undefined.
  std::array<Tensor, 2> first;
  const RecurrentOptions& options;
  Tensor (*drop)(const Tensor&, double, bool) = dropout;

  [[nodiscard]] std::string_view name() const { return op_name_of(kind); }
  [[nodiscard]] std::int64_t directions() const { return options.bidirectional ? 2 : 1; }
  [[nodiscard]] std::int64_t passes() const { return options.num_layers * directions(); }

  void check(const Tensor& x) const {
    if (options.lengths.defined() && is_ranked(x) && x.shape(0) != unknown_dim) {
      check_elements(options.lengths, [op = name(), steps = x.shape(0)](const Tensor& values) {
        for (const std::int64_t length : values.to_vector<std::int64_t>()) {
          if (length < 0 || length > steps)
            fail("{}: a sequence of the input's {} steps cannot have the length {}", op, steps,
                 length);
        }
      });
    }
    const std::int64_t count = std::ssize(weights);
    if (options.num_layers < 1 || options.num_layers > count ||
        (count != 2 * passes() && count != 4 * passes())) {
      fail("{}: {} layers in {} directions take 2 or 4 weights each, but there are {}", name(),
           options.num_layers, directions(), count);
    }
    for (const Tensor& state : first) {
      if (state.defined() && is_ranked(state) &&
          (state.ndim() != 3 || !sizes_fit(state.shape(0), passes())))
        fail("{}: a state must be [{}, batch, hidden size], not {}", name(), passes(),
             to_string(state.shape()));
    }
    if (options.lengths.defined() && !is_integer(options.lengths.dtype()))
      fail("{}: lengths must be integers, not {}", name(), to_string(options.lengths.dtype()));
  }

  /// One direction of one layer.
  [[nodiscard]] Tensors pass(const Tensor& x, std::int64_t index) const {
    const std::int64_t each = std::ssize(weights) / passes();
    Tensors inputs{x};
    inputs.insert(inputs.end(), weights.begin() + (index * each),
                  weights.begin() + ((index + 1) * each));
    inputs.resize(recurrence::first_h);
    for (const Tensor& state : first)
      inputs.push_back(state.defined() ? squeeze(slice(state, index, index + 1), 0) : state);
    if (options.lengths.defined()) inputs.push_back(flatten(options.lengths));
    RecurrenceOptions cell{.kind = kind, .reverse = index % directions() == 1};
    if (kind == CellKind::rnn && options.nonlinearity == Nonlinearity::relu)
      cell.activations = {{"relu"}};
    return recur(std::move(inputs), cell);
  }

  [[nodiscard]] RecurrentResult run(Tensor x) const {
    check(x);
    const std::int64_t states = states_of(kind);
    std::array<Tensors, 2> last;
    for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
      if (layer > 0 && options.dropout != 0) x = drop(x, options.dropout, options.training);
      Tensors outputs;
      for (std::int64_t direction = 0; direction < directions(); ++direction) {
        const Tensors results = pass(x, (layer * directions()) + direction);
        outputs.push_back(results[0]);
        for (std::int64_t i = 0; i < states; ++i) last.at(i).push_back(results[1 + i]);
      }
      x = concat(outputs, 2);
    }
    return {x, concat(last[0]), states > 1 ? concat(last[1]) : Tensor()};
  }
};

Tensor with_axis(const Tensor& x, int axis) { return x.defined() ? expand_dims(x, axis) : x; }
Tensor without_axis(const Tensor& x, int axis) { return x.defined() ? squeeze(x, axis) : x; }

/// Converts the input to [steps, batch, size], and the results back to its layout.
RecurrentResult run_in_any_layout(Stack stack, const Tensor& given) {
  const Tensor x = as_real(given);
  const int rank = is_ranked(x) ? x.ndim() : 3;
  if (rank != 2 && rank != 3) {
    fail("{}: the input must be [{}, size], with or without the batch, not {}", stack.name(),
         stack.options.batch_first ? "batch, steps" : "steps, batch", to_string(x.shape()));
  }
  const auto swap_batch = [&](const Tensor& y) {
    return stack.options.batch_first ? transpose(y, 0, 1) : y;
  };
  if (rank == 3) {
    const auto [output, h, c] = stack.run(swap_batch(x));
    return {swap_batch(output), h, c};
  }
  for (Tensor& state : stack.first) state = with_axis(state, 1);
  const auto [output, h, c] = stack.run(expand_dims(x, 1));
  return {squeeze(output, 1), squeeze(h, 1), without_axis(c, 1)};
}

/// A cell is one layer, run for one step.
LSTMState run_cell(CellKind kind, const Tensor& x, const Tensors& weights, const LSTMState& state,
                   Nonlinearity nonlinearity = {}) {
  const RecurrentOptions options{.nonlinearity = nonlinearity};
  const Stack stack{kind, weights, {with_axis(state.h, 0), with_axis(state.c, 0)}, options};
  if (is_ranked(x) && x.ndim() != 1 && x.ndim() != 2)
    fail("{}_cell: the input must be [batch, size] or [size], not {}", stack.name(),
         to_string(x.shape()));
  const auto [output, h, c] = run_in_any_layout(stack, expand_dims(x, 0));
  return {squeeze(h, 0), without_axis(c, 0)};
}

}  // namespace

RecurrentResult rnn(const Tensor& x, const Tensors& weights, const Tensor& h_0,
                    const RecurrentOptions& options) {
  return run_in_any_layout({CellKind::rnn, weights, {h_0}, options}, x);
}
RecurrentResult gru(const Tensor& x, const Tensors& weights, const Tensor& h_0,
                    const RecurrentOptions& options) {
  return run_in_any_layout({CellKind::gru, weights, {h_0}, options}, x);
}
RecurrentResult lstm(const Tensor& x, const Tensors& weights, const Tensor& h_0, const Tensor& c_0,
                     const RecurrentOptions& options) {
  return run_in_any_layout({CellKind::lstm, weights, {h_0, c_0}, options}, x);
}

RecurrentResult recurrent_layer(CellKind kind, const Tensor& x, const Tensors& weights,
                                const Tensor& h_0, const Tensor& c_0,
                                const RecurrentOptions& options) {
  return run_in_any_layout({kind, weights, {h_0, c_0}, options, dropout_layer}, x);
}

Tensor rnn_cell(const Tensor& x, const Tensors& weights, const Tensor& h,
                Nonlinearity nonlinearity) {
  return run_cell(CellKind::rnn, x, weights, {h, {}}, nonlinearity).h;
}
Tensor gru_cell(const Tensor& x, const Tensors& weights, const Tensor& h) {
  return run_cell(CellKind::gru, x, weights, {h, {}}).h;
}
LSTMState lstm_cell(const Tensor& x, const Tensors& weights, const Tensor& h, const Tensor& c) {
  return run_cell(CellKind::lstm, x, weights, {h, c});
}

}  // namespace plait
