#include "core/graph/dag.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <queue>

#include "core/graph/op.hpp"
#include "core/support/names.hpp"
#include "core/tensor/variable.hpp"
#include "plait/interop.hpp"

namespace plait {
namespace {

thread_local Trace* current_trace = nullptr;

}  // namespace

Tensors Dag::roots() const {
  Tensors roots = outputs;
  for (const Update& update : updates) {
    if (update.value.defined()) roots.push_back(update.value);
  }
  roots.insert(roots.end(), effects.begin(), effects.end());
  return roots;
}

std::unordered_set<const Node*> Dag::assigned_values() const {
  std::unordered_set<const Node*> values;
  for (const Update& update : updates) {
    if (update.value.defined()) values.insert(&update.value.node());
  }
  return values;
}

// A node's id is larger than its inputs' ids. So a walk that always takes the largest id next sees
// all edges to a node consecutively, and needs no visited set.
Tensors topological_order(const Tensors& roots, const std::function<bool(const Node&)>& is_leaf) {
  std::priority_queue<std::pair<std::uint64_t, const Tensor*>> waiting;
  const auto visit = [&](const Tensors& nodes) {
    for (const Tensor& x : nodes) waiting.emplace(x.node().id, &x);
  };
  Tensors order;
  for (visit(roots); !waiting.empty();) {
    const auto [id, x] = waiting.top();
    while (!waiting.empty() && waiting.top().first == id) waiting.pop();
    const Node& node = order.emplace_back(*x).node();
    if (is_leaf ? is_leaf(node) : node.has_data()) continue;
    visit(node.inputs);
    visit(node.after);
  }
  std::ranges::reverse(order);
  return order;
}

Tensors variables_read(const Dag& graph) {
  Tensors variables;
  std::unordered_set<const Node*> seen;
  for (const Tensor& x : topological_order(graph.roots())) {
    const Node& node = x.node();
    if (node.is_reading() && seen.insert(&node.source.node()).second) {
      variables.push_back(node.source);
    }
  }
  return variables;
}

std::string to_string(const Dag& graph) {
  NodeMap<std::string> names;
  const auto names_of = [&](const Tensors& nodes) {
    return join_strings(nodes, [&](const Tensor& x) { return names.at(&x.node()); });
  };
  std::string text;
  for (const Tensor& x : topological_order(graph.roots())) {
    const Node& node = x.node();
    std::string name = fmt::format("%{}", names.size());
    if (const auto number = uniform_value(x); number && x.size() == 1) {
      name = fmt::to_string(number->as<double>());
    } else {
      std::string what = node.is_reading() ? "variable" : "input";
      if (node.has_data()) {
        what = "constant";
      } else if (node.op != nullptr) {
        what = fmt::format("{}({}{}{})", node.op->name, names_of(node.inputs),
                           node.attributes.empty() ? "" : "; ", to_string(node.attributes));
      }
      text += fmt::format("  {} = {} : {}\n", name, what, to_string(node.type));
    }
    names.emplace(&node, std::move(name));
  }
  return fmt::format("{}  return {}\n", text, names_of(graph.roots()));
}

Trace::Trace(Mode mode) : mode_(mode), outer_(std::exchange(current_trace, this)) {}

Trace::~Trace() { current_trace = outer_; }

Trace* Trace::current() { return current_trace; }

Dag Trace::finish(Tensors inputs, const Tensors& outputs) {
  Dag graph{std::move(inputs), {}, updates_, effects_};
  for (const Tensor& output : outputs) graph.outputs.push_back(plait::read(output));
  return graph;
}

Tensor Trace::read(const Tensor& variable) {
  const Node& node = variable.node();
  if (const auto known = values_.find(&node); known != values_.end()) return known->second;

  const bool empty = node.data.storage == nullptr;
  assume([variable, empty, device = node.device, requires_grad = node.requires_grad] {
    const Node& now = variable.node();
    return (now.data.storage == nullptr) == empty && now.device == device &&
           now.requires_grad == requires_grad;
  });
  Tensor& reading = values_[&node];
  if (!empty) {
    reading = make_placeholder(node.type, node.device);
    reading.node().source = variable;
    reading.node().requires_grad = node.requires_grad;
  }
  return reading;
}

void Trace::assign(const Tensor& variable, const Tensor& value) {
  const auto [slot, is_new] = update_index_.try_emplace(&variable.node(), updates_.size());
  if (is_new) updates_.push_back({variable, {}});
  updates_[slot->second].value = value;

  // Later reads return the new value, but their gradient goes to the variable.
  Tensor& reading = values_[&variable.node()];
  reading = value.defined() ? value.detach() : value;
  if (reading.defined()) {
    reading.node().source = variable;
    reading.node().requires_grad = variable.requires_grad();
  }
}

void Trace::add_effect(const Tensor& node) {
  if (!effects_.empty()) node.node().after = {effects_.back()};
  effects_.push_back(node);
}

void guard_trace(std::function<bool()> holds) {
  if (current_trace != nullptr) current_trace->assume(std::move(holds));
}

bool records_a_model() {
  return current_trace != nullptr && current_trace->mode() == Trace::Mode::deferred;
}

std::optional<bool> replays_in_training() {
  if (records_a_model()) return std::nullopt;
  return current_trace != nullptr && current_trace->mode() == Trace::Mode::training;
}

UntracedScope::UntracedScope() : outer_(std::exchange(current_trace, nullptr)) {}

UntracedScope::~UntracedScope() { current_trace = outer_; }

}  // namespace plait
