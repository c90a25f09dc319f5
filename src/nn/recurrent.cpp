#include "plait/nn/recurrent.hpp"

#include <array>
#include <cmath>

#include "nn/support.hpp"
#include "ops/layers.hpp"
#include "plait/random.hpp"

namespace plait::nn {
namespace {

std::string_view name_of(CellKind kind) {
  static constexpr std::array names{"RNN", "GRU", "LSTM"};
  return names.at(static_cast<std::size_t>(kind));
}

/// Registers the weights of one cell, with `suffix` after their names.
Tensors add_cell(Module& owner, CellKind kind, std::int64_t input_size, std::int64_t hidden_size,
                 const CellOptions& options, const std::string& suffix = {}) {
  check_positive(name_of(kind), "input_size", input_size);
  check_positive(name_of(kind), "hidden_size", hidden_size);
  if (kind != CellKind::rnn && options.nonlinearity != Nonlinearity::tanh)
    fail("{}: its nonlinearity is tanh", name_of(kind));
  const std::int64_t rows = gates_of(kind) * hidden_size;
  const double bound = 1 / std::sqrt(hidden_size);
  Tensors weights;
  const auto add = [&](const std::string& name, const Shape& shape) {
    weights.push_back(owner.register_parameter(name + suffix, uniform(shape, -bound, bound)));
  };
  add("weight_ih", {rows, input_size});
  add("weight_hh", {rows, hidden_size});
  if (options.bias) {
    add("bias_ih", {rows});
    add("bias_hh", {rows});
  }
  return weights;
}

}  // namespace

Recurrent::Recurrent(CellKind kind, std::int64_t input_size, std::int64_t hidden_size,
                     const RNNOptions& options)
    : kind_(kind), options_(options) {
  check_positive(name_of(kind), "num_layers", options.num_layers);
  check_probability(name_of(kind), "dropout", options.dropout);
  const int directions = options.bidirectional ? 2 : 1;
  for (std::int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int direction = 0; direction < directions; ++direction) {
      const Tensors cell = add_cell(*this, kind, layer == 0 ? input_size : directions * hidden_size,
                                    hidden_size, {options.bias, options.nonlinearity},
                                    fmt::format("_l{}{}", layer, direction == 0 ? "" : "_reverse"));
      weights_.insert(weights_.end(), cell.begin(), cell.end());
    }
  }
}

RecurrentResult Recurrent::call(const Tensor& x, const RecurrentInputs& inputs) const {
  if (kind_ != CellKind::lstm && inputs.c_0.defined())
    fail("{}: it has no cell state", name_of(kind_));
  return recurrent_layer(kind_, x, weights_, inputs.h_0, inputs.c_0,
                         {.num_layers = options_.num_layers,
                          .batch_first = options_.batch_first,
                          .dropout = options_.dropout,
                          .bidirectional = options_.bidirectional,
                          .training = training(),
                          .nonlinearity = options_.nonlinearity,
                          .lengths = inputs.lengths});
}

RNN::RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options)
    : Recurrent(CellKind::rnn, input_size, hidden_size, options) {}
GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options)
    : Recurrent(CellKind::gru, input_size, hidden_size, options) {}
LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options)
    : Recurrent(CellKind::lstm, input_size, hidden_size, options) {}

RNNCell::RNNCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : nonlinearity_(options.nonlinearity),
      weights_(add_cell(*this, CellKind::rnn, input_size, hidden_size, options)) {}

Tensor RNNCell::call(const Tensor& x, const Tensor& h) const {
  return rnn_cell(x, weights_, h, nonlinearity_);
}

GRUCell::GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : weights_(add_cell(*this, CellKind::gru, input_size, hidden_size, options)) {}

Tensor GRUCell::call(const Tensor& x, const Tensor& h) const { return gru_cell(x, weights_, h); }

LSTMCell::LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options)
    : weights_(add_cell(*this, CellKind::lstm, input_size, hidden_size, options)) {}

LSTMState LSTMCell::call(const Tensor& x, const LSTMState& state) const {
  return lstm_cell(x, weights_, state.h, state.c);
}

}  // namespace plait::nn
