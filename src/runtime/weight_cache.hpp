// The values of constant-foldable nodes: weights that are folded, cast or packed once for all Plans
// of a Model.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>

#include "core/graph/dag.hpp"
#include "runtime/plan.hpp"

namespace plait {

/// The variables of a block that a graph repeats. One Plan serves all instances of the block.
struct BlockWeights {
  std::size_t instances = 1;
  /// For each variable that the block's graph reads: the one that each instance reads instead.
  NodeMap<Tensors> variables;

  [[nodiscard]] const Tensor& of(const Tensor& variable, std::size_t instance) const {
    const auto found = variables.find(&variable.node());
    return found != variables.end() ? found->second[instance] : variable;
  }
};

class WeightCache {
 public:
  using Transform = std::function<Tensor(const Tensor&)>;

  struct Request {
    /// Constant-foldable nodes. How they are computed, and the recipe, identify the result.
    Tensors subjects;
    std::string_view recipe;
    /// Gives the node to evaluate, which reads no other variables than the subjects do. Neither
    /// function is called if the result is cached.
    std::function<Tensor()> node;
    Transform transform = std::identity{};
    /// Undoes `transform`, and refers to no node. With it, stored weights need not stay in memory.
    Transform inverse{};
  };

  /// The node's value on `device`, transformed. There is one for each instance of `block`, or a
  /// single one if that is null or if no variable is read. It is cached while anyone holds it.
  std::shared_ptr<const Tensors> get(const Request& request, Device device,
                                     const BlockWeights* block);

  /// Returns the memory that stored weights have left since the last call to the system.
  void trim();

 private:
  void prune();

  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Tensors>> entries_;
  std::size_t size_after_pruning_ = 0;
  std::atomic<bool> has_replaced_{false};
};

}  // namespace plait
