#include "compiler/precision.hpp"

#include <algorithm>
#include <ranges>

#include "ops/exchange.hpp"

namespace plait {

std::unordered_set<const Node*> find_activations(const Dag& graph, FixedNodes& fixed,
                                                 ClaimedNodes& claimed_nodes) {
  Tensors nodes = topological_order(graph.roots());
  std::erase_if(nodes,
                [&](const Tensor& x) { return x.node().op == nullptr || fixed.contains(x); });
  const auto is_view = [](const Tensor& x) { return x.node().op->view != nullptr; };

  std::unordered_set<const Node*> claimed;
  std::unordered_set<const Node*> read_by_claimed;
  // What passes between ranks keeps its precision, and so do the buckets that are packed for that.
  std::unordered_set<const Node*> exchanged;
  for (const Tensor& x : std::views::reverse(nodes)) {
    if (is_op(x, exchange_op)) {
      exchanged.insert({&x.node(), &input_of(x, 0).node()});
    } else if (claimed_nodes.contains(x)) {
      claimed.insert(&x.node());
    } else if (exchanged.contains(&x.node()) && x.node().op->is_scalar()) {
      for (const Tensor& input : x.node().inputs) exchanged.insert(&input.node());
    }
    if (claimed.contains(&x.node()) || (is_view(x) && read_by_claimed.contains(&x.node()))) {
      for (const Tensor& input : x.node().inputs) read_by_claimed.insert(&input.node());
    }
  }
  const auto state = graph.assigned_values();

  std::unordered_set<const Node*> activations;
  for (const Tensor& x : graph.inputs) {
    if (x.size() > 1) activations.insert(&x.node());
  }
  for (const Tensor& x : nodes) {
    const auto passes_on = [&](const Tensor& input) {
      return activations.contains(&input.node()) && !state.contains(&input.node()) &&
             (is_view(x) || input.size() <= x.size());
    };
    const auto is_updated = [&](const Tensor& input) {
      return input.node().is_reading() && input.size() == x.size() && !fixed.contains(input);
    };
    const Tensors& inputs = x.node().inputs;
    if (exchanged.contains(&x.node()) && !claimed.contains(&x.node())) continue;
    if (claimed.contains(&x.node()) || (read_by_claimed.contains(&x.node()) && !is_view(x)) ||
        (std::ranges::any_of(inputs, passes_on) && std::ranges::none_of(inputs, is_updated)))
      activations.insert(&x.node());
  }
  return activations;
}

}  // namespace plait
