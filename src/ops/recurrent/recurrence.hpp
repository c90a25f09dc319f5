// One direction of one RNN, GRU or LSTM layer, as every front end calls it.
#pragma once

#include <functional>
#include <string>

#include "core/graph/op.hpp"
#include "plait/recurrent.hpp"

namespace plait {

enum class CellKind : std::uint8_t { rnn, gru, lstm };

/// The gates are in PyTorch's order: reset, update and candidate for a GRU, and input, forget,
/// candidate and output for an LSTM.
constexpr std::int64_t gates_of(CellKind kind) {
  if (kind == CellKind::rnn) return 1;
  return kind == CellKind::gru ? 3 : 4;
}

constexpr std::int64_t states_of(CellKind kind) { return kind == CellKind::lstm ? 2 : 1; }

/// A weight or a bias whose gate `i` is gate `order[i]` of x.
Tensor reordered_gates(const Tensor& x, const Shape& order);

namespace recurrence {
/// The inputs of recur(), and of its node, in which a zero of rank 0 stands for an omitted input.
/// Only `sequence` and `weight_hh` are required. The node's result is [steps + states, batch,
/// hidden]: the outputs, followed by the last states.
enum Input : std::uint8_t {
  /// [steps, batch, size]
  sequence,
  /// If it is omitted, `sequence` is already projected. `weight_hh` may then be the weight of a
  /// convolution, whose spatial axes follow those of the sequence and the states.
  weight_ih,
  weight_hh,
  bias_ih,
  bias_hh,
  /// [batch, hidden]. The default is zeros.
  first_h,
  first_c,
  /// [batch]. From its length on, a sequence keeps its states and outputs zeros.
  step_counts,
  /// [steps, batch]. Where it is false, a sequence keeps its states and outputs the hidden one.
  step_mask,
  /// [3 · hidden]: how the cell state enters the input, forget and output gates of an LSTM.
  peepholes,
  /// Recurrent dropout, shared by all steps: one mask for the hidden state, or one for each gate.
  first_dropout_mask,
};
}  // namespace recurrence

struct CellActivation {
  /// A key of the table in recurrence.cpp, which also shows how `alpha` and `beta` are used.
  std::string name;
  double alpha = 0;
  double beta = 0;
  /// Any other function. No node can hold it, so recur() needs static shapes and unrolls at once.
  std::function<Tensor(const Tensor&)> function{};
};

struct RecurrenceOptions {
  CellKind kind = CellKind::rnn;
  bool reverse = false;
  /// One for an RNN. Otherwise those of the gates, of the candidate and, for an LSTM, of the cell
  /// state. If there are none, the gates take sigmoid and the rest tanh.
  std::vector<CellActivation> activations{};
  /// If positive, the input of every activation is clipped to this magnitude.
  double clip = 0;
  /// Whether a GRU applies its reset gate before the recurrent weights, instead of after them.
  bool resets_first = false;
  /// Whether an LSTM's forget gate is one minus its input gate.
  bool couples_gates = false;
};

/// The outputs as [steps, batch, hidden], followed by each last state as [1, batch, hidden].
/// `inputs` are indexed by recurrence::Input, and may be undefined or stop early.
Tensors recur(Tensors inputs, const RecurrenceOptions& options);

/// Whether x is a node of recur().
bool is_recurrence(const Tensor& x);
/// The inputs of such a node, undefined where they are omitted, and its options.
Tensors recurrence_inputs(const Call& call);
RecurrenceOptions recurrence_options(const Call& call);

/// The same result from one matmul for all steps, followed by a node that omits `weight_ih`.
/// Undefined if this node already omits it.
Tensor with_sequence_projected(const Call& call);

/// The same result from a few steps at a time. In a graph, the host runs them between two Plans.
Tensor in_chunks(const Call& call);

/// Whether the gates and activations are those of the public rnn(), gru() and lstm().
bool has_standard_activations(const RecurrenceOptions& options);
/// Whether a node of recur() has those, a projected input, plain matrices and no peepholes or
/// dropout. That is what back ends have kernels for.
bool is_projected_standard_cell(const Call& call);
/// Whether a node of recur() uses no more than the public rnn(), gru() and lstm() offer.
bool is_standard_recurrence(const Call& call);

/// rnn(), gru() or lstm(), whose dropout follows a Model's mode.
RecurrentResult recurrent_layer(CellKind kind, const Tensor& x, const Tensors& weights,
                                const Tensor& h_0, const Tensor& c_0,
                                const RecurrentOptions& options);

/// The name of the op, for error messages.
std::string_view op_name_of(CellKind kind);

}  // namespace plait
