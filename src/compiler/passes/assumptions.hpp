// Some rewrites keep answers only for certain weights, so a pass may ask about fixed values.
#pragma once

#include "runtime/weight_cache.hpp"

namespace plait {

class Assumptions {
 public:
  /// With `weights`, all Plans of a Model share the answers.
  explicit Assumptions(WeightCache* weights = nullptr, Device device = {})
      : weights_(weights != nullptr ? *weights : own_weights_), device_(device) {}

  /// The value of a fixed bool.
  bool holds(const Tensor& condition);

  /// Makes `plan` keep the answers cached, and turn stale with the variables that they came from.
  void attach_to(Plan& plan) const;

 private:
  WeightCache own_weights_;
  WeightCache& weights_;
  Device device_;
  Tensors answers_;
  std::vector<Plan::Folded> folded_;
};

}  // namespace plait
