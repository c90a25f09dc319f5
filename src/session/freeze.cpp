#include "session/freeze.hpp"

#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"
#include "session/graph_state.hpp"
#include "session/lowering.hpp"
#include "session/ops.hpp"

namespace plait {
namespace {

TensorSpec spec_of(const std::string& name, const Tensor& node) {
  if (!has_value(node)) fail("\"{}\" has no value, so no model can take or give it", name_of(node));
  return {name, static_shape(node), node.dtype()};
}

}  // namespace

nn::NamedTensors named(const Tensors& nodes) {
  nn::NamedTensors list;
  for (const Tensor& x : nodes) list.emplace_back(name_of(x), x);
  return list;
}

ModelDefinition frozen(const FreezeOptions& options) {
  ModelDefinition model;
  Tensors outputs;
  for (const auto& [name, node] : options.outputs) {
    model.outputs.push_back(spec_of(name, node));
    outputs.push_back(node);
  }
  if (outputs.empty()) fail("a model needs at least one output");
  nn::NamedTensors inputs = options.inputs;
  if (inputs.empty()) {
    Tensors needed = schedule(outputs, [](const Node&) { return false; }, false);
    std::erase_if(needed, [](const Tensor& x) { return !is_op(x, placeholder_op); });
    inputs = named(needed);
  }

  Trace trace(Trace::Mode::deferred);
  const GradMode differentiable(true);
  const DeviceScope constants_on{Device()};
  LoweringOptions lowering{.has_effects = false};
  Tensors placeholders;
  for (const auto& [name, node] : inputs) {
    model.inputs.push_back(spec_of(name, node));
    lowering.given[&node.node()] = placeholders.emplace_back(placeholder_for(model.inputs.back()));
  }
  NodeMap<Tensor> cells;
  const auto cell_for = [&](const Tensor& node, const Tensor& value, bool trains) {
    const UntracedScope now;
    Tensor cell = trains ? parameter(value) : variable(value);
    (trains ? model.parameters : model.buffers).emplace_back(name_of(node), cell);
    return cells[&node.node()] = cell;
  };
  for (const Tensor& x : options.parameters)
    lowering.given.emplace(&x.node(), read(cell_for(x, x.node().inputs[0], true)));
  for (const Tensor& x : options.buffers)
    lowering.given.emplace(&x.node(), read(cell_for(x, x.node().inputs[0], false)));

  const NodeSet trainable = set_of(graph_of(outputs.front()).get_collection(trainable_key));
  // Register the variables in the order of their creation, not of their first use.
  const auto is_given = [&](const Node& node) { return lowering.given.contains(&node); };
  for (const Tensor& x : schedule(outputs, is_given, false)) {
    if (is_op(x, variable_op) && !is_given(x.node()))
      cell_for(x, options.value_of(x), trainable.contains(&x.node()));
  }
  SequentialStore store([&](const Tensor& x) { return read(cells.at(&x.node())); });
  const Tensors results = lower_nodes(outputs, store, lowering);
  for (const Tensor& x : store.written()) write(cells.at(&x.node()), store.read(x, x));
  model.graph = trace.finish(std::move(placeholders), results);
  return model;
}

}  // namespace plait
