#include "autograd/recompute.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/graph/identity.hpp"
#include "core/tensor/sharing.hpp"
#include "core/tensor/stored_weights.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

Tensors recompute_gradient(const Call& call, const Tensor& dy) {
  const auto used_outputs = [&](const Tensors& inputs) {
    const Tensors all = replay(*call.attr<std::shared_ptr<const Dag>>("graph"), inputs);
    Tensors used;
    for (const std::int64_t index : Call(dy).ints("index")) used.push_back(all[index]);
    return used;
  };
  return gradients_through(used_outputs, call, dy.node().inputs);
}

/// (inputs..., readings...; graph): the sequence of the graph's outputs.
const Op recompute_op{.name = "call", .gradient = recompute_gradient};

}  // namespace

Tensors gradients_through(const Function& function, const Call& call, const Tensors& dy) {
  const GradOptions options{dy, is_grad_enabled()};
  const GradMode recording(true);
  // Fresh handles keep apart inputs that are one tensor, or that depend on each other.
  Tensors inputs = call.inputs();
  Tensors wanted;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (call.needs(i)) wanted.push_back(inputs[i] = apply(identity_op, {inputs[i]}));
  }
  const Tensors found = grad(function(inputs), wanted, options);

  Tensors gradients(inputs.size());
  for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (call.needs(i)) gradients[i] = found[next++];
  }
  return gradients;
}

bool can_recompute(const Dag& graph) {
  // Keeping the old values of parameters would cost each training step a copy of them all.
  const auto trains = [](const Update& update) { return update.variable.requires_grad(); };
  return std::ranges::none_of(graph.updates, trains) && graph.effects.empty();
}

Tensor read_for_recomputation(const Tensor& variable) {
  return is_stored(variable) ? variable : read(variable);
}

Recomputation::Recomputation(const Dag& graph) {
  if (!can_recompute(graph)) return;
  Dag closed{graph.inputs, graph.outputs};
  std::unordered_set<const Node*> seen;
  NodeMap<bool> passes;
  const auto passes_gradient = [&](const Tensor& x) { return passes.at(&x.node()); };
  for (const Tensor& x : topological_order(graph.outputs)) {
    const Node& node = x.node();
    if (node.is_reading() && seen.insert(&node.source.node()).second)
      variables_.push_back(node.source);
    passes[&node] = is_floating(x.dtype()) && !node.has_data() && !reads_stored(node) &&
                    !node.blocks_grad &&
                    (node.op == nullptr || std::ranges::any_of(node.inputs, passes_gradient));
  }
  std::ranges::transform(graph.outputs, std::back_inserter(differentiable_), passes_gradient);
  std::ranges::copy(variables_, std::back_inserter(closed.inputs));
  graph_ = std::make_shared<const Dag>(std::move(closed));
}

Recomputation::Recomputation(const Dag& graph, const Dag& specialized) : Recomputation(graph) {
  differentiable_ = Recomputation(specialized).differentiable_;
}

void Recomputation::record(const Tensors& inputs, const Tensors& readings, Tensors& outputs) const {
  if (!graph_ || !is_grad_enabled()) return;
  if (std::ranges::none_of(inputs, &Tensor::requires_grad) &&
      std::ranges::none_of(readings, &Tensor::requires_grad))
    return;
  // A node must be younger than its inputs.
  Tensors kept;
  std::ranges::transform(inputs, std::back_inserter(kept), kept_for_tape);
  const Tensor sequence = make_placeholder({.kind = Type::Kind::sequence});
  Node& call = sequence.node();
  call.op = &recompute_op;
  call.inputs = std::move(kept);
  std::ranges::copy(readings, std::back_inserter(call.inputs));
  call.attributes = {{"graph", graph_}};
  call.requires_grad = true;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!differentiable_[i]) continue;
    Tensor& output = outputs[i];
    output = make_value(output.node().type, output.device(), output.node().data);
    Node& element = output.node();
    element.op = &element_op;
    element.inputs = {sequence};
    element.attributes = {{"index", i}};
    element.requires_grad = true;
  }
}

}  // namespace plait
