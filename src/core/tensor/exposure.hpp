// A loaded Model's weights are hidden until somebody asks for them, or runs a backward pass through
// them. While they are, a tape for their sake is probably useless, and would make inference grow.
#pragma once

#include <atomic>
#include <functional>

#include "core/graph/node.hpp"

namespace plait {

inline void hide(const Tensor& variable) { variable.node().cell->is_exposed = false; }
inline void expose(const Tensor& variable) { variable.node().cell->is_exposed = true; }

/// Whether x requires a gradient for the sake of more than hidden weights. It may be a variable, a
/// reading of one, or any other value.
bool wants_tape(const Tensor& x);

/// Tapes the first calls on hidden weights, since a program may ask for those only after its first
/// backward pass. If they stay hidden, the trial ends: later calls are not taped, and nor are ops
/// on what the first ones gave.
class TrialTape {
 public:
  TrialTape();

  /// Gives the results of `call`, which reads `operands`: its inputs and its weights.
  Tensors run(const Tensors& operands, const std::function<Tensors()>& call);

 private:
  std::atomic<int> calls_{0};
  /// A value on this tape refers to it. It is a variable that is exposed while the trial lasts.
  Tensor token_;
};

/// Whether an op on x is taped: it requires a gradient, and not for a trial that has ended.
bool extends_tape(const Tensor& x);
/// Makes a taped value part of a trial, if all of its inputs that are taped are.
void inherit_trial(Node& taped);

}  // namespace plait
