// Some rewrites preserve results only for certain weights, so a pass may test those weights.
#pragma once

#include "core/graph/dag.hpp"
#include "runtime/weight_cache.hpp"

namespace plait {

class Assumptions {
 public:
  /// With `weights`, all Plans of a Model share the answers.
  explicit Assumptions(WeightCache* weights = nullptr, Device device = {})
      : weights_(weights != nullptr ? *weights : own_weights_), device_(device) {}

  /// Evaluates a constant-foldable bool.
  bool holds(const Tensor& condition) {
    const UntracedScope eagerly;
    answers_.push_back(weights_.get(condition, device_, "", std::identity{}));
    return answers_.back().item<bool>();
  }

  /// Makes `plan` keep the answers cached.
  void attach_to(Plan& plan) const {
    for (const Tensor& answer : answers_)
      plan.buffers.push_back({.kind = Buffer::Kind::constant, .bytes = 1, .tensor = answer});
  }

 private:
  WeightCache own_weights_;
  WeightCache& weights_;
  Device device_;
  Tensors answers_;
};

}  // namespace plait
