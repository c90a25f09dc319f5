// A collective starts as early as possible, and is waited for as late as possible.
#include <algorithm>

#include "compiler/lowering/lowering.hpp"
#include "compiler/passes/passes.hpp"
#include "ops/control/exchange.hpp"

namespace plait {
namespace {

/// Adds a collective to `nodes`, with the primitive ops that lead to it after the last heavy op.
void add_with_packing(const Tensor& sending, std::unordered_set<const Node*>& nodes) {
  bool has_met_heavy = false;
  // The walk goes from the newest node to the oldest.
  topological_order(sending.node().inputs, [&](const Node& node) {
    if (!node.is_recorded() || node.op->effectful) return true;
    has_met_heavy |= !is_primitive(node);
    if (!has_met_heavy) nodes.insert(&node);
    return has_met_heavy;
  });
  nodes.insert(&sending.node());
}

}  // namespace

Dag hoist_exchanges(const Dag& graph) {
  std::unordered_set<const Node*> hoisted;
  for (const Tensor& x : graph.effects) {
    if (is_op(x, exchange_op)) add_with_packing(x, hoisted);
  }
  if (hoisted.empty()) return graph;

  Tensors order = topological_order(graph.roots());
  NodeMap<std::uint64_t> times;
  for (const Tensor& x : order) {
    const Node& node = x.node();
    std::uint64_t time = 0;
    if (hoisted.contains(&node)) {
      for (const Tensors* earlier : {&node.inputs, &node.after}) {
        for (const Tensor& y : *earlier) time = std::max(time, times.at(&y.node()));
      }
    } else if (node.is_recorded()) {
      time = node.id;
    }
    times.emplace(&node, time);
  }
  std::ranges::stable_sort(order, {}, [&](const Tensor& x) { return times.at(&x.node()); });
  return rewrite(graph, order, [](const Tensor&, const Tensor&) { return Tensor(); });
}

void Target::lower_exchange(const Call& call, Lowering& lowering) {
  const Tensor &x = call.input(0), &y = call.output();
  const Operand sent = lowering.read(x, x.dtype(), row_major(x.ndim()));
  const Operand received = lowering.write(y, y.dtype(), row_major(y.ndim()));
  // Only one thread at a time runs collectives, so the two launches can share the ticket.
  const auto ticket = std::make_shared<World::Ticket>();
  const auto send = [this, ticket, exchange = exchange_of(call)](Region place) {
    *ticket = joined_world()->start(exchange, [&](auto bytes) { download(place, bytes); });
  };
  const auto receive = [this, ticket](Region place) {
    joined_world()->finish(*ticket, [&](auto bytes) { upload(bytes, place); });
  };
  lowering.emit(call_host(sent.buffer, send), {sent}, {}, "send");
  lowering.emit_late(call_host(received.buffer, receive), received, "receive");
}

}  // namespace plait
