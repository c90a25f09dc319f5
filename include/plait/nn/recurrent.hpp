// The ops of plait/recurrent.hpp, as layers.
#pragma once

#include <cstdint>

#include "plait/module.hpp"
#include "plait/recurrent.hpp"

namespace plait {
enum class CellKind : std::uint8_t;
}

namespace plait::nn {

struct RNNOptions {
  std::int64_t num_layers = 1;
  /// Only RNN has a choice.
  Nonlinearity nonlinearity = Nonlinearity::tanh;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
};

/// What a call may be given beside its sequences.
struct RecurrentInputs {
  Tensor h_0{};
  /// Only for an LSTM.
  Tensor c_0{};
  /// As in RecurrentOptions.
  Tensor lengths{};
};

class Recurrent : public Module {
 public:
  [[nodiscard]] RecurrentResult call(const Tensor& x, const RecurrentInputs& inputs = {}) const;
  /// The `output` of call().
  [[nodiscard]] Tensor forward(const Tensor& x) const override { return call(x).output; }

 protected:
  Recurrent(CellKind kind, std::int64_t input_size, std::int64_t hidden_size,
            const RNNOptions& options);

 private:
  CellKind kind_;
  RNNOptions options_;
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
  /// Only RNNCell has a choice.
  Nonlinearity nonlinearity = Nonlinearity::tanh;
};

class RNNCell : public Module {
 public:
  RNNCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});
  [[nodiscard]] Tensor call(const Tensor& x, const Tensor& h = {}) const;

 private:
  Nonlinearity nonlinearity_;
  Tensors weights_;
};

class GRUCell : public Module {
 public:
  GRUCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});
  [[nodiscard]] Tensor call(const Tensor& x, const Tensor& h = {}) const;

 private:
  Tensors weights_;
};

class LSTMCell : public Module {
 public:
  LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const CellOptions& options = {});
  [[nodiscard]] LSTMState call(const Tensor& x, const LSTMState& state = {}) const;

 private:
  Tensors weights_;
};

}  // namespace plait::nn
