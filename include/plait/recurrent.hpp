// Recurrent networks, with PyTorch's equations, order of gates and shapes. A state that is left
// undefined starts as zeros. An input may lack its batch axis, and then the states lack theirs.
#pragma once

#include "plait/tensor.hpp"

namespace plait {

enum class Nonlinearity : std::uint8_t { tanh, relu };

struct RecurrentOptions {
  std::int64_t num_layers = 1;
  /// Whether sequences are [batch, steps, size], and not [steps, batch, size].
  bool batch_first = false;
  /// It is applied between the layers, if `training`.
  double dropout = 0;
  bool bidirectional = false;
  bool training = false;
  /// Only rnn() has a choice.
  Nonlinearity nonlinearity = Nonlinearity::tanh;
  /// How many steps each sequence of a padded batch has. The further outputs are zero, and the
  /// states are those at each sequence's own end.
  Tensor lengths{};
};

struct RecurrentResult {
  /// The last layer's states at all steps, with those of both directions side by side.
  Tensor output;
  /// [layers · directions, batch, hidden size]. Only lstm() has the second.
  Tensor h_n;
  Tensor c_n;
};

/// `weights` holds, for each layer and within it for each direction: weight_ih, weight_hh and, if
/// there are biases, bias_ih and bias_hh.
RecurrentResult rnn(const Tensor& x, const Tensors& weights, const Tensor& h_0 = {},
                    const RecurrentOptions& options = {});
RecurrentResult gru(const Tensor& x, const Tensors& weights, const Tensor& h_0 = {},
                    const RecurrentOptions& options = {});
RecurrentResult lstm(const Tensor& x, const Tensors& weights, const Tensor& h_0 = {},
                     const Tensor& c_0 = {}, const RecurrentOptions& options = {});

struct LSTMState {
  Tensor h;
  Tensor c;
};

/// One step, for x of [batch, size] and states of [batch, hidden size].
Tensor rnn_cell(const Tensor& x, const Tensors& weights, const Tensor& h = {},
                Nonlinearity nonlinearity = Nonlinearity::tanh);
Tensor gru_cell(const Tensor& x, const Tensors& weights, const Tensor& h = {});
LSTMState lstm_cell(const Tensor& x, const Tensors& weights, const Tensor& h = {},
                    const Tensor& c = {});

}  // namespace plait
