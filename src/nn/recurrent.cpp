#include "plait/nn/recurrent.hpp"

#include <array>
#include <cmath>
#include <tuple>

#include "nn/modes.hpp"
#include "nn/support.hpp"
#include "ops/recurrent/recurrence.hpp"
#include "plait/random.hpp"

namespace plait::nn {
namespace {

std::string_view name_of(CellKind kind) {
  static constexpr std::array names{"RNN", "GRU", "LSTM"};
  return names.at(static_cast<std::size_t>(kind));
}

void check_cell(CellKind kind, bool has_bias, const CellOptions& options) {
  if (kind != CellKind::rnn && options.nonlinearity != Nonlinearity::tanh)
    fail("{}: its nonlinearity is tanh", name_of(kind));
  check_unchanged(name_of(kind), "bias", has_bias, options.bias);
}

/// Registers the weights of one cell, with `suffix` after their names.
Tensors add_cell(Module& owner, CellKind kind, std::int64_t input_size, std::int64_t hidden_size,
                 bool has_bias, const std::string& suffix = {}) {
  check_positive(name_of(kind), "input_size", input_size);
  check_positive(name_of(kind), "hidden_size", hidden_size);
  const std::int64_t rows = gates_of(kind) * hidden_size;
  const double bound = 1 / std::sqrt(hidden_size);
  Tensors weights;
  const auto add = [&](const std::string& name, const Shape& shape) {
    weights.push_back(owner.register_parameter(name + suffix, uniform(shape, -bound, bound)));
  };
  add("weight_ih", {rows, input_size});
  add("weight_hh", {rows, hidden_size});
  if (has_bias) {
    add("bias_ih", {rows});
    add("bias_hh", {rows});
  }
  return weights;
}

}  // namespace

Recurrent::Recurrent(CellKind kind, std::int64_t input_size, std::int64_t hidden_size,
                     const RNNOptions& options)
    : Configurable(options), kind_(kind) {
  check_positive(name_of(kind), "num_layers", options.num_layers);
  set_options(options);
  const int directions = options.bidirectional ? 2 : 1;
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int direction = 0; direction < directions; ++direction) {
      const Tensors cell =
          add_cell(*this, kind, layer == 0 ? input_size : directions * hidden_size, hidden_size,
                   options.bias, fmt::format("_l{}{}", layer, direction == 0 ? "" : "_reverse"));
      weights_.insert(weights_.end(), cell.begin(), cell.end());
    }
  }
}

void Recurrent::accept(RNNOptions& options) {
  const RNNOptions& current = get_options();
  check_cell(kind_, current.bias, {options.bias, options.nonlinearity});
  check_probability(name_of(kind_), "dropout", options.dropout);
  check_unchanged(name_of(kind_), "num_layers", current.num_layers, options.num_layers);
  check_unchanged(name_of(kind_), "bidirectional", current.bidirectional, options.bidirectional);
}

RecurrentResult Recurrent::call(const Tensor& x, const RecurrentInputs& inputs) const {
  if (kind_ != CellKind::lstm && inputs.c_0.defined())
    fail("{}: it has no cell state", name_of(kind_));
  const RNNOptions& own = get_options();
  const RecurrentOptions options{.num_layers = own.num_layers,
                                 .batch_first = own.batch_first,
                                 .dropout = own.dropout,
                                 .bidirectional = own.bidirectional,
                                 .training = training(),
                                 .nonlinearity = own.nonlinearity,
                                 .lengths = inputs.lengths};
  if (!is_pinned(*this))
    return recurrent_layer(kind_, x, weights_, inputs.h_0, inputs.c_0, options);
  if (kind_ == CellKind::lstm) return lstm(x, weights_, inputs.h_0, inputs.c_0, options);
  return (kind_ == CellKind::gru ? gru : rnn)(x, weights_, inputs.h_0, options);
}

RNN::RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options)
    : Recurrent(CellKind::rnn, input_size, hidden_size, options) {}
GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options)
    : Recurrent(CellKind::gru, input_size, hidden_size, options) {}
LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options)
    : Recurrent(CellKind::lstm, input_size, hidden_size, options) {}

RecurrentCell::RecurrentCell(CellKind kind, std::int64_t input_size, std::int64_t hidden_size,
                             const CellOptions& options)
    : Configurable(options), kind_(kind) {
  set_options(options);
  Tensors registered = add_cell(*this, kind, input_size, hidden_size, options.bias);
  registered.resize(4);
  std::tie(weight_ih, weight_hh, bias_ih, bias_hh) =
      std::tie(registered[0], registered[1], registered[2], registered[3]);
}

void RecurrentCell::accept(CellOptions& options) { check_cell(kind_, get_options().bias, options); }

Tensors RecurrentCell::weights() const {
  if (!bias_ih.defined() && !bias_hh.defined()) return {weight_ih, weight_hh};
  return {weight_ih, weight_hh, bias_ih.defined() ? bias_ih : zeros_like(bias_hh),
          bias_hh.defined() ? bias_hh : zeros_like(bias_ih)};
}

RNNCell::RNNCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : RecurrentCell(CellKind::rnn, input_size, hidden_size, options) {}

Tensor RNNCell::call(const Tensor& x, const Tensor& h) const {
  return rnn_cell(x, weights(), h, get_options().nonlinearity);
}

GRUCell::GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : RecurrentCell(CellKind::gru, input_size, hidden_size, options) {}

Tensor GRUCell::call(const Tensor& x, const Tensor& h) const { return gru_cell(x, weights(), h); }

LSTMCell::LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : RecurrentCell(CellKind::lstm, input_size, hidden_size, options) {}

LSTMState LSTMCell::call(const Tensor& x, const LSTMState& state) const {
  return lstm_cell(x, weights(), state.h, state.c);
}

}  // namespace plait::nn
