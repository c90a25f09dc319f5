#include <algorithm>

#include "compiler/passes/passes.hpp"
#include "ops/records.hpp"

namespace plait {

bool is_primitive(const Node& node) {
  static constexpr std::array others{&astype_op, &reduce_op, &gather_op,        &scatter_add_op,
                                     &concat_op, &pad_op,    &slice_scatter_op, &unchecked_put_op};
  return node.op->is_scalar() || node.op->view != nullptr ||
         std::ranges::count(others, node.op) > 0;
}

Dag decompose(Dag graph, FixedNodes& fixed, ClaimedNodes& claimed) {
  const auto must_decompose = [&](const Tensor& x) {
    const Node& node = x.node();
    if (node.op == nullptr || fixed.contains(x) || is_primitive(node) || claimed.contains(x))
      return false;
    if (node.op->decompose == nullptr) {
      fail_at(node.origin.get(), fmt::format("{}: {} cannot run it on {}", node.op->name,
                                             claimed.target().info().name, to_string(x.dtype())));
    }
    return true;
  };
  const Rule define = [&](const Tensor& x, const Tensor& /*original*/) {
    if (!must_decompose(x)) return Tensor();
    const std::uint64_t last_old_id = Node().id;
    Tensor y = is_op(x, put_op) ? as_unchecked_put(Call(x)) : Tensor();
    if (!y.defined()) y = x.node().op->decompose(Call(x));
    // A definition may use other composites. Replacing those now saves a pass over the whole graph.
    const auto is_old = [=](const Node& node) { return node.has_data() || node.id < last_old_id; };
    Tensors added = topological_order({y}, is_old);
    std::erase_if(added, [&](const Tensor& each) { return is_old(each.node()); });
    return std::ranges::any_of(added, must_decompose) ? rewrite({{}, {y}}, added, define).outputs[0]
                                                      : y;
  };
  for (Tensors order = topological_order(graph.roots()); std::ranges::any_of(order, must_decompose);
       order = topological_order(graph.roots()))
    graph = simplify(rewrite(graph, order, define));
  return graph;
}

}  // namespace plait
