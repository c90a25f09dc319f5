// The gates of recurrent cells, for a range of the hidden units of one sequence.
#pragma once

#include <cstdint>

namespace plait::cpu::simd {

enum class Cell : std::uint8_t {
  rnn_tanh,
  rnn_relu,
  lstm,
  gru,
  /// A GRU that resets before its recurrent weights takes two passes. The first gives the reset
  /// hidden state, from which the candidate's sums are then computed for the second.
  gru_reset,
  gru_after_reset,
};

struct CellUnits {
  /// The projections of the input and of the hidden state. Their gates are `gate_step` apart.
  const float* inputs;
  const float* sums;
  std::int64_t gate_step;
  const float* h;
  /// An LSTM's cell state, which is updated in place.
  float* c;
  float* next_h;
  std::int64_t count;
};

void advance_cell(Cell cell, const CellUnits& units);

}  // namespace plait::cpu::simd
