#include "compiler/passes/rewrite.hpp"

#include <algorithm>
#include <memory_resource>

#include "core/tensor/stored_weights.hpp"
#include "ops/control/exchange.hpp"
#include "ops/quantization/integer.hpp"
#include "plait/autograd.hpp"

namespace plait {

Tensor copy_with(const Node& old, Tensors inputs, Tensors after) {
  Tensor copy = make_placeholder(old.type, old.device);
  Node& node = copy.node();
  node.op = old.op;
  node.inputs = std::move(inputs);
  node.after = std::move(after);
  node.attributes = old.attributes;
  node.origin = old.origin;
  node.requires_grad = old.requires_grad;
  node.blocks_grad = old.blocks_grad;
  return copy;
}

Dag rewrite(const Dag& graph, const Rule& rule) {
  return rewrite(graph, topological_order(graph.roots()), rule);
}

Dag rewrite(const Dag& graph, const Tensors& order, const Rule& rule) {
  const Trace recording(Trace::Mode::evaluation);
  const DeviceScope constants_on{Device()};
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<const Node*, Tensor> replaced(order.size(), &memory);
  const auto is_replaced = [&](const Tensor& x) { return replaced.contains(&x.node()); };
  const auto renew = [&](Tensors nodes) {
    for (Tensor& x : nodes) {
      if (const auto found = replaced.find(&x.node()); found != replaced.end()) x = found->second;
    }
    return nodes;
  };

  // The order of creation is the order of execution. So a node is copied, changed or not, once one
  // before it is newer.
  std::uint64_t newest = 0;
  for (const Tensor& original : order) {
    const Node& old = original.node();
    if (!old.is_recorded()) continue;
    const bool stays = old.id > newest && std::ranges::none_of(old.inputs, is_replaced) &&
                       std::ranges::none_of(old.after, is_replaced);
    const Tensor node = stays ? original : copy_with(old, renew(old.inputs), renew(old.after));

    const OriginScope origin(old.origin);
    const GradMode mode(!old.blocks_grad);
    Tensor result = old.op->effectful ? Tensor() : rule(node, original);
    if (!result.defined()) result = node;
    if (result.node().is_recorded()) newest = std::max(newest, result.node().id);
    if (!same_node(result, original)) replaced.emplace(&old, std::move(result));
  }

  Dag result{graph.inputs, renew(graph.outputs), graph.updates, renew(graph.effects)};
  for (Update& update : result.updates) {
    if (update.value.defined()) update.value = renew({update.value}).front();
  }
  return result;
}

NodeMap<int> count_uses(const Dag& graph) {
  const Tensors roots = graph.roots();
  const Tensors order = topological_order(roots);
  NodeMap<int> uses(order.size());
  for (const Tensor& root : roots) ++uses[&root.node()];
  for (const Tensor& x : order) {
    if (x.node().has_data()) continue;
    for (const Tensor& input : x.node().inputs) ++uses[&input.node()];
  }
  return uses;
}

FixedNodes::FixedNodes(const Dag& graph, bool fold_variables) : fold_variables_(fold_variables) {
  for (const Update& update : graph.updates) assigned_.insert(&update.variable.node());
}

std::optional<bool> FixedNodes::known(const Node& node) const {
  if (node.has_data() || reads_stored(node)) return true;
  if (node.is_reading()) return fold_variables_ && !assigned_.contains(&node.source.node());
  if (node.op == nullptr || node.op->effectful || node.op == &unfolded_op) return false;
  const auto found = known_.find(node.id);
  return found != known_.end() ? std::optional(found->second) : std::nullopt;
}

bool FixedNodes::contains(const Tensor& x) {
  if (const std::optional<bool> answer = known(x.node())) return *answer;
  const auto settle = [this](const Tensor& y) {
    const auto is_fixed = [this](const Tensor& input) { return *known(input.node()); };
    return known_[y.node().id] = std::ranges::all_of(y.node().inputs, is_fixed);
  };
  const auto is_known = [this](const Node& node) { return known(node).has_value(); };
  // Passes ask in topological order, so there is seldom anything to walk.
  if (!std::ranges::all_of(x.node().inputs, is_known, &Tensor::node)) {
    for (const Tensor& y : topological_order(x.node().inputs, is_known)) {
      if (!is_known(y.node())) settle(y);
    }
  }
  return settle(x);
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
