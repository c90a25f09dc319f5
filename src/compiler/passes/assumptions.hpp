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

  /// Evaluates the bool that `condition` records, unless the answer is cached. That bool must
  /// follow from `question` and from how the constant-foldable `subjects` are computed. In a
  /// repeated block, it must hold for every instance.
  bool holds(std::string_view question, const Tensors& subjects,
             const std::function<Tensor()>& condition) {
    answers_.push_back(weights_.get({subjects, question, condition}, device_, block_));
    const UntracedScope eagerly;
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
