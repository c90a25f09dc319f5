// A loaded Model's weights are "hidden" until the user accesses them, or runs a backward pass
// through them. Recording gradients for hidden weights is probably useless, and would make an
// inference loop leak memory. So it is done only for a trial period: the Model's first calls.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "core/graph/node.hpp"

namespace plait {

inline void hide(const Tensor& variable) { variable.node().cell->is_exposed = false; }
inline void expose(const Tensor& variable) { variable.node().cell->is_exposed = true; }

/// Shared by the results of one TrialTape, and by everything that is computed from them.
struct Trial {
  std::atomic<bool> is_over{false};
  /// Once it is over: the ids of the weights whose gradients are no longer recorded.
  std::vector<std::uint64_t> weights;
};

/// Records the first calls on the tape, since a program may access the weights only after its first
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
/// Propagates a trial from the inputs to an eager result. A taped result gets it if all its taped
/// inputs have one. An untaped result gets it so that a backward pass can report missing gradients.
void inherit_trial(Node& result);

}  // namespace plait
