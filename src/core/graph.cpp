#include "core/graph.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "core/identity.hpp"
#include "core/variable.hpp"

namespace plait {
namespace {

thread_local Trace* current_trace = nullptr;

/// A graph keeps its constants on the CPU. Replayed eagerly, they follow the data that they meet.
void bring_constants_along(const Node& node, Tensors& inputs) {
  const auto on_gpu = std::ranges::find_if(inputs, &Tensor::is_gpu);
  if (on_gpu == inputs.end() || !on_gpu->node().has_data()) return;
  const Device device = on_gpu->device();
  for (std::size_t i = 0; i + node.op->value_inputs < inputs.size(); ++i) {
    if (!inputs[i].node().type.shape.empty()) inputs[i] = inputs[i].to(device);
  }
}

}  // namespace

Tensors Graph::roots() const {
  Tensors roots = outputs;
  for (const Update& update : updates) {
    if (update.value.defined()) roots.push_back(update.value);
  }
  roots.insert(roots.end(), effects.begin(), effects.end());
  return roots;
}

Tensors topological_order(const Tensors& roots, const std::function<bool(const Node&)>& is_leaf) {
  Tensors order;
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const Tensors& nodes) {
    for (const Tensor& x : nodes) {
      if (seen.insert(&x.node()).second) order.push_back(x);
    }
  };
  visit(roots);
  for (std::size_t next = 0; next < order.size(); ++next) {  // NOLINT(*-loop-convert): it grows
    const Node& node = order[next].node();
    if (is_leaf ? is_leaf(node) : node.has_data()) continue;
    visit(node.inputs);
    visit(node.after);
  }
  std::ranges::sort(order, {}, [](const Tensor& x) { return x.node().id; });
  return order;
}

Tensors variables_read(const Graph& graph) {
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

Tensors replay(const Graph& graph, const Tensors& inputs, NodeMap<Tensor> known) {
  for (std::size_t i = 0; i < inputs.size(); ++i) known[&graph.inputs[i].node()] = inputs[i];
  const Tensors roots = graph.roots();
  const auto is_leaf = [&](const Node& node) { return node.has_data() || known.contains(&node); };
  const Tensors order = topological_order(roots, is_leaf);
  // Counting down the uses lets an eager replay free each result after its last one.
  NodeMap<int> uses;
  for (const Tensor& root : roots) ++uses[&root.node()];
  for (const Tensor& x : order) {
    if (is_leaf(x.node())) continue;
    for (const Tensor& input : x.node().inputs) ++uses[&input.node()];
  }
  const auto take = [&](const Tensor& x) {
    Tensor& value = known.at(&x.node());
    return --uses[&x.node()] == 0 ? std::move(value) : value;
  };

  for (const Tensor& x : order) {
    const Node& node = x.node();
    if (known.contains(&node)) continue;
    Tensor value;
    if (node.has_data()) {
      value = x;
    } else if (node.is_reading()) {
      const auto chosen = known.find(&node.source.node());
      value = chosen != known.end() ? chosen->second : read(node.source);
    } else if (node.op == nullptr) {
      fail("the function uses a tensor of another trace; pass it as an argument");
    } else {
      Tensors operands;
      std::ranges::transform(node.inputs, std::back_inserter(operands), take);
      bring_constants_along(node, operands);
      value = reapply(x, std::move(operands));
    }
    known.emplace(&node, std::move(value));
  }

  Tensors outputs;
  std::ranges::transform(graph.outputs, std::back_inserter(outputs), take);
  for (const Update& update : graph.updates) {
    write(update.variable, update.value.defined() ? take(update.value) : Tensor());
  }
  return outputs;
}

std::string to_string(const Graph& graph) {
  NodeMap<std::string> names;
  const auto names_of = [&](const Tensors& nodes) {
    std::vector<std::string_view> list;
    for (const Tensor& x : nodes) list.emplace_back(names.at(&x.node()));
    return fmt::to_string(fmt::join(list, ", "));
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
      text += fmt::format("  {} = {} : {}{}\n", name, what, to_string(node.type.dtype),
                          node.type.ranked ? to_string(node.type.shape) : "[...]");
    }
    names.emplace(&node, std::move(name));
  }
  return fmt::format("{}  return {}\n", text, names_of(graph.roots()));
}

Trace::Trace(Mode mode) : mode_(mode), outer_(std::exchange(current_trace, this)) {}

Trace::~Trace() { current_trace = outer_; }

Trace* Trace::current() { return current_trace; }

Graph Trace::finish(Tensors inputs, const Tensors& outputs) {
  Graph graph{std::move(inputs), {}, updates_, effects_};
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

  // Later readings give the new value, but their gradient goes to the variable.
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
