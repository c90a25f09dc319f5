#include "formats/torch/rules/families.hpp"
#include "ops/recurrent/recurrence.hpp"

namespace plait::torch {
namespace {

/// The hidden state, and for an LSTM the cell state.
LSTMState initial_state(const Node& n, CellKind kind) {
  if (kind != CellKind::lstm) return {n["hx"], {}};
  const Tensors states = n.tensors("hx");
  if (states.size() != 2) fail("it takes two states, not {}", states.size());
  return {states[0], states[1]};
}

template <CellKind kind, Nonlinearity nonlinearity = Nonlinearity::tanh>
Tensors recurrent_stack(const Node& n) {
  if (n.overload == "data") fail("packed sequences are not supported");
  const auto [h, c] = initial_state(n, kind);
  if (c.defined() && c.shape(-1) != h.shape(-1)) fail("an LSTM with proj_size is not supported");
  const Tensors weights = n.tensors("params");
  const RecurrentOptions options{.num_layers = n.integer("num_layers"),
                                 .batch_first = n.flag("batch_first"),
                                 .dropout = n.real("dropout"),
                                 .bidirectional = n.flag("bidirectional"),
                                 .training = n.flag("train"),
                                 .nonlinearity = nonlinearity};
  const auto [output, h_n, c_n] =
      n.follows_mode()         ? recurrent_layer(kind, n[0], weights, h, c, options)
      : kind == CellKind::lstm ? lstm(n[0], weights, h, c, options)
                               : (kind == CellKind::gru ? gru : rnn)(n[0], weights, h, options);
  return {output, h_n, c_n};
}

Tensors cell_weights(const Node& n) {
  if (!n.has("b_ih")) return {n["w_ih"], n["w_hh"]};
  return {n["w_ih"], n["w_hh"], n["b_ih"], n["b_hh"]};
}

Tensors lstm_step(const Node& n) {
  const LSTMState state = initial_state(n, CellKind::lstm);
  const auto [h, c] = lstm_cell(n[0], cell_weights(n), state.h, state.c);
  return {h, c};
}

}  // namespace

Rules recurrent_rules() {
  return {
      {"lstm", recurrent_stack<CellKind::lstm>},
      {"gru", recurrent_stack<CellKind::gru>},
      {"rnn_tanh", recurrent_stack<CellKind::rnn>},
      {"rnn_relu", recurrent_stack<CellKind::rnn, Nonlinearity::relu>},
      {"lstm_cell", lstm_step},
      {"gru_cell", [](N n) { return gru_cell(n[0], cell_weights(n), n["hx"]); }},
      {"rnn_tanh_cell", [](N n) { return rnn_cell(n[0], cell_weights(n), n["hx"]); }},
      {"rnn_relu_cell",
       [](N n) { return rnn_cell(n[0], cell_weights(n), n["hx"], Nonlinearity::relu); }},
  };
}

}  // namespace plait::torch
