// The values of constant-foldable nodes: weights that are folded, cast or packed once for all Plans
// of a Model.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>

#include "runtime/plan.hpp"

namespace plait {

class WeightCache {
 public:
  using Transform = std::function<Tensor(const Tensor&)>;

  /// `transform` applied to the value of the constant-foldable node `x`, on `device`. `recipe`
  /// names the transform.
  Tensor get(const Tensor& x, Device device, std::string_view recipe, const Transform& transform);

  /// Drops the entries that no Plan uses.
  void prune();

 private:
  struct Entry {
    std::weak_ptr<Node> value;
    /// The constants whose addresses are in the key, kept alive so that those are not reused.
    Tensors constants;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace plait
