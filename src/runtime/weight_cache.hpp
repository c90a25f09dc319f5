// The values of constant-foldable nodes: weights that are folded, cast or packed once for all Plans
// of a Model.
#pragma once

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

  /// `transform` applied to the value of the constant-foldable node `x`, on `device`. `recipe`
  /// names the transform. There is one result for each instance of `block`, or a single one if
  /// that is null or if x reads no variable.
  std::shared_ptr<const Tensors> get(const Tensor& x, Device device, std::string_view recipe,
                                     const Transform& transform, const BlockWeights* block);

  /// Drops the entries that no Plan uses.
  void prune();

 private:
  struct Entry {
    std::weak_ptr<const Tensors> values;
    /// The constants whose addresses are in the key, kept alive so that those are not reused.
    Tensors constants;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace plait
