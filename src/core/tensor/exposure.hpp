// A loaded Model's weights are hidden until somebody asks for them, or runs a backward pass through
// them. While they are, a tape for their sake is probably useless, and would make inference leak.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "core/graph/node.hpp"

namespace plait {

inline void hide(const Tensor& variable) { variable.node().cell->is_exposed = false; }
inline void expose(const Tensor& variable) { variable.node().cell->is_exposed = true; }

/// What the results of one TrialTape refer to, and so does all that is computed from them.
struct Trial {
  std::atomic<bool> is_over{false};
  /// Once it is over: the ids of the weights whose gradients are no longer recorded.
  std::vector<std::uint64_t> weights;
};

/// Tapes the first calls on hidden weights, since a program may ask for those only after its first
/// backward pass. If they stay hidden, the trial ends: later calls are not taped, and nor are ops
/// on the results of the first ones.
class TrialTape {
 public:
  /// Returns the results of `call`, which reads `inputs` and the variables `weights`.
  Tensors run(const Tensors& inputs, const Tensors& weights, const std::function<Tensors()>& call);

 private:
  std::atomic<int> calls_{0};
  std::once_flag ending_;
  std::shared_ptr<Trial> trial_ = std::make_shared<Trial>();
};

/// Whether an op on x is taped: x requires a gradient, and not only for a trial that is over.
inline bool extends_tape(const Tensor& x) {
  return x.requires_grad() && !(x.node().trial && x.node().trial->is_over);
}
/// Passes a trial on from the inputs of an eager result: to a taped one if all its taped inputs are
/// on trial, and to an untaped one, so that a backward pass can tell what it lacks.
void inherit_trial(Node& result);

}  // namespace plait
