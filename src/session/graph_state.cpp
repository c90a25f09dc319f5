#include "session/graph_state.hpp"

#include <algorithm>

#include "core/tensor/sequence.hpp"
#include "core/tensor/stored_weights.hpp"
#include "core/tensor/variable.hpp"
#include "model/outline.hpp"
#include "ops/records.hpp"
#include "plait/autograd.hpp"
#include "plait/manipulation.hpp"
#include "session/inference.hpp"
#include "session/ops.hpp"

namespace plait {

Naming& Naming::current() {
  thread_local Naming naming;
  return naming;
}

Tensor CheckpointEntry::part_of(const Tensor& saved, const Shape& shape) const {
  if (whole.empty()) return saved;
  if (saved.shape() != whole || shape.size() != whole.size()) {
    fail("\"{}\" is {} in the graph, but {} in the file", key, to_string(whole),
         to_string(saved.shape()));
  }
  Shape stop = start;
  std::ranges::transform(start, shape, stop.begin(), std::plus());
  return slice(saved, start, stop);
}

Tensor required_node(const Tensor& x, std::string_view need) {
  if (!is_node(x)) fail("{}: the tensor is not a node of a graph", need);
  return x;
}

Graph GraphState::for_nodes(const Tensors& tensors) {
  GraphRecorder* recorder = recorder_of(tensors);
  return recorder != nullptr ? static_cast<GraphState*>(recorder)->handle() : get_default_graph();
}

Graph GraphState::handle() {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<GraphState> handle = handle_.lock();
  if (!handle) {
    // The weak pointer keeps the deleter alive, so the deleter must release `self` itself.
    handle_ = handle = {this, [self = shared_from_this()](GraphState*) mutable {
                          const std::shared_ptr<GraphState> state = std::move(self);
                          state->with_index([](Index& index) { return std::exchange(index, {}); });
                        }};
  }
  return Graph(std::move(handle));
}

Tensor GraphState::admit(const Tensor& operand) {
  const Node& node = operand.node();
  if (is_symbol(operand)) {
    if (node.symbol->recorder.get() != this)
      fail("\"{}\" is a node of another graph", node.symbol->name);
    return operand;
  }
  if (operand.is_variable() || node.source.defined()) {
    const Tensor& cell = operand.is_variable() ? operand : node.source;
    if (is_stored(cell)) return snapshot(cell);
    return share(cell, cell.requires_grad() ? "parameter" : "buffer", true);
  }
  if (!is_concrete(operand)) fail("a tensor that is being traced cannot meet the node of a graph");
  if (node.has_data() && node.op != nullptr && node.op->shape != nullptr)
    return admit_taped(operand);
  const NoGrad no_grad;
  return map_tensors(operand, [](const Tensor& x) {
    const bool may_change = x.node().data.storage->borrowed;
    return (may_change ? x.clone() : x.detach()).to(Device());
  });
}

// Copies the tape into the graph: a value computed from a parameter, such as its transpose, must
// follow that parameter as it is trained.
Tensor GraphState::admit_taped(const Tensor& value) {
  const auto is_leaf = [](const Node& node) {
    return node.op == nullptr || node.op->shape == nullptr || node.source.defined();
  };
  NodeMap<Tensor> admitted;
  for (const Tensor& x : topological_order({value}, is_leaf)) {
    Tensors inputs;
    if (!is_leaf(x.node())) {
      for (const Tensor& input : x.node().inputs) inputs.push_back(admitted.at(&input.node()));
    }
    admitted[&x.node()] = is_leaf(x.node()) ? admit(x) : reapply(x, std::move(inputs));
  }
  return admitted.at(&value.node());
}

Tensor GraphState::share(const Tensor& cell, std::string_view name, bool is_collected) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = index_.shared.find(cell.node().id); known != index_.shared.end())
    return known->second;
  const NamingScope unordered;
  Naming::current().after.clear();
  Tensor variable = add(variable_op, {}, cell.node().type, {}, name);
  symbol_of(variable).backing = cell;
  if (handle_.expired()) return variable;
  index_.shared.emplace(cell.node().id, variable);
  if (is_collected) {
    register_variable(variable, cell.requires_grad());
    set_initializer(variable, {});
  }
  return variable;
}

Tensor GraphState::assignment(const Tensor& variable, const Tensor& value) {
  return assign(admit(variable), value);
}

void GraphState::enlist(const Tensor& node) {
  const Tensor known = infer(node);
  adopt(node, "");
  symbol_of(node).known = known;
}

Tensor GraphState::add(const Op& op, Tensors inputs, const Type& type, Attributes attributes,
                       std::string_view name) {
  for (Tensor& input : inputs) input = admit(input);
  Tensor node = make_placeholder(type);
  node.node().op = &op;
  node.node().inputs = std::move(inputs);
  node.node().attributes = std::move(attributes);
  adopt(node, name);
  return node;
}

void GraphState::adopt(const Tensor& x, std::string_view name) {
  Node& node = x.node();
  const Naming& naming = Naming::current();
  // RNG keys get no control inputs, since branches and loops capture them from outside.
  if (!is_source(node) && node.op != &draw_key_op) {
    std::ranges::copy_if(naming.after, std::back_inserter(node.after),
                         [this](const Tensor& y) { return recorder_of({y}) == this; });
    const SymbolScope* scope = SymbolScope::current();
    if (scope != nullptr && scope->last_assignment.defined())
      node.after.push_back(scope->last_assignment);
  }
  // In an error, an imported node's name in its file says more than the name of one of the ops that
  // it became.
  const std::shared_ptr<const Origin>& source = OriginScope::current();
  const bool is_imported = source && !source->file.empty();
  const std::string kind = label_of(x).op;

  const std::scoped_lock lock(mutex_);
  const std::string full = reserve(naming.prefix + std::string(name.empty() ? kind : name));
  node.origin = is_imported
                    ? source
                    : std::make_shared<const Origin>(Origin{full, kind, "", scoped_device()});
  node.device = Device();
  node.symbol = std::make_unique<GraphSymbol>();
  node.symbol->recorder = shared_from_this();
  node.symbol->name = full;
  if (handle_.expired()) return;
  index_.nodes.push_back(x);
  index_.by_name.emplace(full, x);
}

std::string GraphState::reserve(const std::string& wanted) {
  const std::scoped_lock lock(mutex_);
  return taken_.take(wanted);
}

void GraphState::rename(const Tensor& node, const std::string& name) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const Origin>& origin = node.node().origin;
  if (origin->file.empty())
    origin = std::make_shared<const Origin>(Origin{name, origin->kind, "", origin->device});
  index_.by_name.erase(std::exchange(node.node().symbol->name, name));
  alias(node, name);
}

void GraphState::alias(const Tensor& node, const std::string& name) {
  const std::scoped_lock lock(mutex_);
  index_.by_name.insert_or_assign(name, node);
}

}  // namespace plait
