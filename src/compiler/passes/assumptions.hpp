// Some rewrites preserve results only for certain weights, so a pass may test those weights.
#pragma once

#include "runtime/weight_cache.hpp"

namespace plait {

class Assumptions {
 public:
  /// With `weights`, all Plans of a Model share the answers.
  explicit Assumptions(WeightCache* weights = nullptr, Device device = {})
      : weights_(weights != nullptr ? *weights : own_weights_), device_(device) {}

  /// Evaluates a constant-foldable bool.
  bool holds(const Tensor& condition);

  /// Makes `plan` keep the answers cached.
  void attach_to(Plan& plan) const;

 private:
  WeightCache own_weights_;
  WeightCache& weights_;
  Device device_;
  Tensors answers_;
};

}  // namespace plait
