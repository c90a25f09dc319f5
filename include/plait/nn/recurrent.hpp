// The ops of plait/recurrent.hpp, as layers.
#pragma once

#include <cstdint>

#include "plait/nn/options.hpp"
#include "plait/recurrent.hpp"

namespace plait {
enum class CellKind : std::uint8_t;
}

namespace plait::nn {

/// `bias` says whether there are biases. The other fields are as in RecurrentOptions.
struct RNNOptions {
  std::int64_t num_layers = 1;
  /// Applies only to RNN.
  Nonlinearity nonlinearity = Nonlinearity::tanh;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
};

/// The optional inputs of a recurrent layer. An undefined initial state starts as zeros.
struct RecurrentInputs {
  Tensor h_0{};
  /// Only for an LSTM.
  Tensor c_0{};
  /// As in RecurrentOptions.
  Tensor lengths{};
};

/// The base of RNN, GRU and LSTM.
class Recurrent : public Configurable<RNNOptions> {
 public:
  [[nodiscard]] RecurrentResult call(const Tensor& x, const RecurrentInputs& inputs = {}) const;
  /// The `output` of call().
  [[nodiscard]] Tensor forward(const Tensor& x) const override { return call(x).output; }

  [[nodiscard]] std::int64_t input_size() const { return weights_[0].shape(1); }
  [[nodiscard]] std::int64_t hidden_size() const { return weights_[1].shape(1); }

 protected:
  Recurrent(CellKind kind, std::int64_t input_size, std::int64_t hidden_size,
            const RNNOptions& options);

 private:
  void accept(RNNOptions& options) final;

  CellKind kind_;
  Tensors weights_;
};

struct RNN : Recurrent {
  RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options = {});
};
struct GRU : Recurrent {
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options = {});
};
struct LSTM : Recurrent {
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options = {});
};

struct CellOptions {
  bool bias = true;
  /// Applies only to RNNCell.
  Nonlinearity nonlinearity = Nonlinearity::tanh;
};

/// The base of the cells, which compute one step.
class RecurrentCell : public Configurable<CellOptions> {
 public:
  [[nodiscard]] std::int64_t input_size() const { return weight_ih.shape(1); }
  [[nodiscard]] std::int64_t hidden_size() const { return weight_hh.shape(1); }

  Tensor weight_ih;
  Tensor weight_hh;
  Tensor bias_ih;
  Tensor bias_hh;

 protected:
  RecurrentCell(CellKind kind, std::int64_t input_size, std::int64_t hidden_size,
                const CellOptions& options);
  /// The weights, in the order that the ops take them.
  [[nodiscard]] Tensors weights() const;

 private:
  void accept(CellOptions& options) final;

  CellKind kind_;
};

struct RNNCell : RecurrentCell {
  RNNCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});
  [[nodiscard]] Tensor call(const Tensor& x, const Tensor& h = {}) const;
};

struct GRUCell : RecurrentCell {
  GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});
  [[nodiscard]] Tensor call(const Tensor& x, const Tensor& h = {}) const;
};

struct LSTMCell : RecurrentCell {
  LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});
  [[nodiscard]] LSTMState call(const Tensor& x, const LSTMState& state = {}) const;
};

}  // namespace plait::nn
