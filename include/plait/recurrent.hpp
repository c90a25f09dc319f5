// Recurrent networks, with PyTorch's equations, gate order and shapes. An undefined initial state
// starts as zeros. An input may omit its batch axis, and the states then omit theirs.
#pragma once

#include "plait/tensor.hpp"

namespace plait {

enum class Nonlinearity : std::uint8_t { tanh, relu };

struct RecurrentOptions {
  std::int64_t num_layers = 1;
  /// Whether sequences are [batch, steps, size], and not [steps, batch, size].
  bool batch_first = false;
  /// The dropout probability between layers, applied if `training`.
  double dropout = 0;
  bool bidirectional = false;
  bool training = false;
  /// Applies only to rnn().
  Nonlinearity nonlinearity = Nonlinearity::tanh;
  /// The length of each sequence in a padded batch. Outputs past the end of a sequence are zero,
  /// and its final states are taken at its own end.
  Tensor lengths{};
};

struct RecurrentResult {
  /// The last layer's hidden states at all steps, with the two directions concatenated.
  Tensor output;
  /// The final hidden states: [layers · directions, batch, hidden size].
  Tensor h_n;
  /// The final cell states, in the same shape. Only lstm() returns them.
  Tensor c_n;
};

/// `weights` holds, for each layer and within it for each direction: weight_ih, weight_hh and, if
/// there are biases, bias_ih and bias_hh.
RecurrentResult rnn(const Tensor& x, const Tensors& weights, const Tensor& h_0 = {},
                    const RecurrentOptions& options = {});
/// A gated recurrent unit. `weights` is as in rnn().
RecurrentResult gru(const Tensor& x, const Tensors& weights, const Tensor& h_0 = {},
                    const RecurrentOptions& options = {});
/// A long short-term memory. `weights` is as in rnn().
RecurrentResult lstm(const Tensor& x, const Tensors& weights, const Tensor& h_0 = {},
                     const Tensor& c_0 = {}, const RecurrentOptions& options = {});

/// The hidden state and the cell state of an LSTM.
struct LSTMState {
  Tensor h;
  Tensor c;
};

/// One step of rnn(), for x of [batch, size] and states of [batch, hidden size].
Tensor rnn_cell(const Tensor& x, const Tensors& weights, const Tensor& h = {},
                Nonlinearity nonlinearity = Nonlinearity::tanh);
/// As rnn_cell(), for gru().
Tensor gru_cell(const Tensor& x, const Tensors& weights, const Tensor& h = {});
/// As rnn_cell(), for lstm().
LSTMState lstm_cell(const Tensor& x, const Tensors& weights, const Tensor& h = {},
                    const Tensor& c = {});

}  // namespace plait
