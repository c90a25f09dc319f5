// The values of fixed nodes: weights that are folded, cast or packed once, for all Plans of a
// Model.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/plan.hpp"

namespace plait {

class WeightCache {
 public:
  using Transform = std::function<Tensor(const Tensor&)>;

  /// `transform` of the value of the fixed node `x`, on `device`. `recipe` names the transform.
  /// Appends the variables that went into it to `folded`.
  Tensor get(const Tensor& x, Device device, std::string_view recipe, const Transform& transform,
             std::vector<Plan::Folded>& folded);

  /// Forgets what no Plan holds any more.
  void prune();

 private:
  struct Entry {
    std::weak_ptr<Node> value;
    /// The constants whose addresses are in the key, so that nothing else can take them.
    Tensors constants;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace plait
