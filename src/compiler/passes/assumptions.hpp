// Some rewrites preserve results only for certain weights, so a pass may test those weights.
#pragma once

#include <algorithm>

#include "core/graph/dag.hpp"
#include "runtime/weight_cache.hpp"

namespace plait {

class Assumptions {
 public:
  /// With `weights`, all Plans of a Model share the answers.
  explicit Assumptions(WeightCache* weights = nullptr, Device device = {},
                       const BlockWeights* block = nullptr)
      : weights_(weights != nullptr ? *weights : own_weights_), device_(device), block_(block) {}

  /// Evaluates a constant-foldable bool. In a repeated block, it must hold for every instance.
  bool holds(const Tensor& condition) {
    const UntracedScope eagerly;
    answers_.push_back(weights_.get(condition, device_, "", std::identity{}, block_));
    return std::ranges::all_of(*answers_.back(), [](const Tensor& x) { return x.item<bool>(); });
  }

  /// Makes `plan` keep the answers cached.
  void attach_to(Plan& plan) const {
    for (const auto& answer : answers_)
      plan.buffers.push_back({.kind = Buffer::Kind::constant, .bytes = 1, .values = answer});
  }

 private:
  WeightCache own_weights_;
  WeightCache& weights_;
  Device device_;
  const BlockWeights* block_;
  std::vector<std::shared_ptr<const Tensors>> answers_;
};

}  // namespace plait
