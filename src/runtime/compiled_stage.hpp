// A stage's static prefix, compiled: its Plans, the weights that they rest on, and its tape entry.
#pragma once

#include "autograd/recompute.hpp"
#include "runtime/multi_device_plan.hpp"
#include "runtime/stages.hpp"

namespace plait {

class CompiledStage {
 public:
  /// `compile` folds every variable that the prefix reads, except for `unfolded`.
  CompiledStage(const Stage& stage, const Tensors& unfolded, bool follows_placement,
                const MultiDevicePlan::Compile& compile);

  /// Runs the Plans, and records the run on the tape as one node. Inputs may be on any device.
  /// `instance` is that of a repeated block.
  Tensors run(const Tensors& inputs, std::size_t instance = 0) const;
  /// As those of Runner and Plan.
  [[nodiscard]] PlanInfo profile(const Tensors& inputs, int runs) const;
  [[nodiscard]] PlanInfo info() const { return plans_.info(); }

  /// Whether a folded variable has been assigned or moved since, and which have.
  [[nodiscard]] bool is_stale() const;
  [[nodiscard]] Tensors changed_variables() const;

 private:
  struct Folded {
    Tensor variable;
    std::uint64_t version = 0;

    [[nodiscard]] bool has_changed() const { return variable.node().cell->version != version; }
  };

  static std::vector<Folded> versions_of(const Stage& stage, const Tensors& unfolded);
  [[nodiscard]] Tensors read_variables(std::size_t instance) const;
  [[nodiscard]] Tensors on_device(Tensors inputs) const;

  Device device_;
  std::shared_ptr<const BlockWeights> block_;
  /// Noted before compiling, so that an assignment meanwhile makes the Plans stale.
  std::vector<Folded> folded_;
  MultiDevicePlan plans_;
  Recomputation recomputation_;
  /// If all variables are folded, their values cannot change, so every run tapes these same reads.
  std::optional<Tensors> reads_;
};

}  // namespace plait
