#include "runtime/compiled_stage.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"
#include "runtime/weight_cache.hpp"

namespace plait {

CompiledStage::CompiledStage(const Stage& stage, const Tensors& unfolded, bool follows_placement,
                             const MultiDevicePlan::Compile& compile)
    : device_(stage.device),
      block_(stage.block),
      folded_(versions_of(stage, unfolded)),
      plans_(stage.prefix, stage.device, follows_placement, compile),
      recomputation_(stage.prefix) {
  const GradMode linked(true);
  if (!block_ && unfolded.empty()) reads_ = read_variables(0);
}

std::vector<CompiledStage::Folded> CompiledStage::versions_of(const Stage& stage,
                                                              const Tensors& unfolded) {
  std::unordered_set<const Node*> skipped;
  for (const Tensor& x : unfolded) skipped.insert(&x.node());
  std::vector<Folded> folded;
  for (const Tensor& x : variables_read(stage.prefix)) {
    if (skipped.contains(&x.node())) continue;
    for (std::size_t i = 0; i < (stage.block ? stage.block->instances : 1); ++i) {
      const Tensor& variable = stage.block ? stage.block->of(x, i) : x;
      folded.push_back({variable, variable.node().cell->version});
    }
  }
  return folded;
}

Tensors CompiledStage::read_variables(std::size_t instance) const {
  Tensors readings;
  if (!is_grad_enabled()) return readings;
  for (const Tensor& x : recomputation_.variables())
    readings.push_back(read_for_recomputation(block_ ? block_->of(x, instance) : x));
  return readings;
}

Tensors CompiledStage::on_device(Tensors inputs) const {
  const NoGrad no_grad;
  for (Tensor& x : inputs) x = x.to(device_).contiguous();
  return inputs;
}

Tensors CompiledStage::run(const Tensors& inputs, std::size_t instance) const {
  // The run may assign variables, and the backward pass needs their old values.
  const Tensors fresh = reads_ ? Tensors() : read_variables(instance);
  Tensors outputs = plans_.run(on_device(inputs), instance);
  recomputation_.record(inputs, reads_ ? *reads_ : fresh, outputs);
  return outputs;
}

PlanInfo CompiledStage::profile(const Tensors& inputs, int runs) const {
  return plans_.profile(on_device(inputs), runs);
}

bool CompiledStage::is_stale() const { return std::ranges::any_of(folded_, &Folded::has_changed); }

Tensors CompiledStage::changed_variables() const {
  Tensors changed;
  for (const Folded& weight : folded_) {
    if (weight.has_changed()) changed.push_back(weight.variable);
  }
  return changed;
}

}  // namespace plait
