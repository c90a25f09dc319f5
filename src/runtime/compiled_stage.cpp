#include "runtime/compiled_stage.hpp"

#include <algorithm>
#include <unordered_set>

#include "plait/autograd.hpp"

namespace plait {

CompiledStage::CompiledStage(const Stage& stage, const Tensors& unfolded, bool follows_placement,
                             const MultiDevicePlan::Compile& compile)
    : device_(stage.device),
      folded_(versions_of(stage.prefix, unfolded)),
      plans_(stage.prefix, stage.device, follows_placement, compile),
      recomputation_(stage.prefix) {
  const GradMode linked(true);
  if (folded_.size() == variables_read(stage.prefix).size())
    reads_ = recomputation_.read_variables();
}

std::vector<CompiledStage::Folded> CompiledStage::versions_of(const Dag& graph,
                                                              const Tensors& unfolded) {
  std::unordered_set<const Node*> skipped;
  for (const Tensor& x : unfolded) skipped.insert(&x.node());
  std::vector<Folded> folded;
  for (const Tensor& x : variables_read(graph)) {
    if (!skipped.contains(&x.node())) folded.push_back({x, x.node().cell->version});
  }
  return folded;
}

Tensors CompiledStage::on_device(Tensors inputs) const {
  const NoGrad no_grad;
  for (Tensor& x : inputs) x = x.to(device_).contiguous();
  return inputs;
}

Tensors CompiledStage::run(const Tensors& inputs) const {
  // The run may assign variables, and the backward pass needs their old values.
  const Tensors fresh = reads_ ? Tensors() : recomputation_.read_variables();
  Tensors outputs = plans_.run(on_device(inputs));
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
