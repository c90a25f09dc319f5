#include "compiler/passes/rewrite.hpp"

#include <algorithm>

#include "ops/control/exchange.hpp"
#include "plait/autograd.hpp"

namespace plait {

Dag rewrite(const Dag& graph, const Rule& rule) {
  return rewrite(graph, topological_order(graph.roots()), rule);
}

Dag rewrite(const Dag& graph, const Tensors& order, const Rule& rule) {
  const Trace recording(Trace::Mode::evaluation);
  const DeviceScope constants_on{Device()};
  NodeMap<Tensor> rewritten;
  const auto renew = [&](Tensors nodes) {
    for (Tensor& x : nodes) x = rewritten.at(&x.node());
    return nodes;
  };

  // Even unchanged nodes are copied, since the order of creation is the order of execution.
  for (const Tensor& original : order) {
    const Node& old = original.node();
    if (!old.is_recorded()) {
      rewritten.emplace(&old, original);
      continue;
    }
    const Tensor copy = make_placeholder(old.type, old.device);
    Node& node = copy.node();
    node.op = old.op;
    node.inputs = renew(old.inputs);
    node.after = renew(old.after);
    node.attributes = old.attributes;
    node.origin = old.origin;
    node.requires_grad = old.requires_grad;
    node.blocks_grad = old.blocks_grad;

    const OriginScope origin(old.origin);
    const GradMode mode(!old.blocks_grad);
    const Tensor replacement = old.op->effectful ? Tensor() : rule(copy, original);
    rewritten.emplace(&old, replacement.defined() ? replacement : copy);
  }

  Dag result{graph.inputs, renew(graph.outputs), graph.updates, renew(graph.effects)};
  for (Update& update : result.updates) {
    if (update.value.defined()) update.value = rewritten.at(&update.value.node());
  }
  return result;
}

NodeMap<int> count_uses(const Dag& graph) {
  NodeMap<int> uses;
  const Tensors roots = graph.roots();
  for (const Tensor& root : roots) ++uses[&root.node()];
  for (const Tensor& x : topological_order(roots)) {
    if (x.node().has_data()) continue;
    for (const Tensor& input : x.node().inputs) ++uses[&input.node()];
  }
  return uses;
}

FixedNodes::FixedNodes(const Dag& graph, bool fold_variables) : fold_variables_(fold_variables) {
  for (const Update& update : graph.updates) assigned_.insert(&update.variable.node());
}

bool FixedNodes::contains(const Tensor& x) {
  if (const auto known = known_.find(x.node().id); known != known_.end()) return known->second;
  const auto is_settled = [this](const Node& node) {
    return node.has_data() || known_.contains(node.id);
  };
  const auto is_fixed = [this](const Tensor& input) { return known_.at(input.node().id); };
  for (const Tensor& y : topological_order({x}, is_settled)) {
    const Node& node = y.node();
    if (known_.contains(node.id)) continue;
    bool fixed = node.has_data();
    if (node.is_reading()) {
      fixed = fold_variables_ && !assigned_.contains(&node.source.node());
    } else if (!fixed && node.op != nullptr) {
      fixed = !node.op->effectful && std::ranges::all_of(node.inputs, is_fixed);
    }
    known_.emplace(node.id, fixed);
  }
  return is_fixed(x);
}

Tensors FixedNodes::ops_to_run(const Tensors& roots) {
  Tensors nodes = topological_order(roots);
  std::erase_if(nodes, [this](const Tensor& x) { return x.node().op == nullptr || contains(x); });
  return nodes;
}

bool ClaimedNodes::contains(const Tensor& x) {
  if (is_op(x, exchange_op)) return true;
  if (const auto known = known_.find(x.node().id); known != known_.end()) return known->second;
  const auto is_empty = [](const Tensor& y) { return y.size() == 0; };
  const bool claimed =
      !is_empty(x) && std::ranges::none_of(x.node().inputs, is_empty) &&
      target_.claims(Call(x), x.dtype() == DType::float32 ? precision_ : x.dtype());
  known_.emplace(x.node().id, claimed);
  return claimed;
}

}  // namespace plait
