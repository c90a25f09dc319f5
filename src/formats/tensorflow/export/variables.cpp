#include "formats/tensorflow/export/variables.hpp"

#include "core/tensor/sequence.hpp"
#include "core/tensor/variable.hpp"
#include "formats/tensorflow/export/foreign.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"

namespace plait::tensorflow {
namespace {

Tensor kept_value(const Tensor& variable) {
  const Tensor& backing = symbol_of(variable).backing;
  return (backing.is_variable() ? snapshot(backing) : backing).to(Device());
}

/// The learning rate of an optimiser is a variable that the graph neither lists nor initialises.
bool is_hyperparameter(const Tensor& variable) {
  return !find_initializer(variable).defined() && symbol_of(variable).backing.defined();
}

Tensor after(const Tensors& controls, const Tensor& x) {
  return controls.empty() ? x : foreign("Identity", {x}, {}, {x.node().type, controls});
}

}  // namespace

Tensor find_initializer(const Tensor& x) {
  if (!is_op(x, variable_op)) return {};
  return graph_of(x).state().with_index([&](const GraphState::Index& index) {
    const auto found = index.initializers.find(x.node().id);
    return found != index.initializers.end() ? found->second : Tensor();
  });
}

bool is_superseded(const Node& node) {
  if (node.op != &assign_op || !symbol_of(node.inputs[0]).backing.defined()) return false;
  const Tensor first = find_initializer(node.inputs[0]);
  return first.defined() && &first.node() == &node;
}

Variables::Variables(const Tensors& nodes, NodeMap<Tensor>& given)
    : late_(late_nodes(nodes)), values_(given) {
  for (const Tensor& x : nodes) {
    if (!is_op(x, variable_op)) continue;
    values_[&x.node()] =
        is_hyperparameter(x)
            ? kept_value(x)
            : foreign("VariableV2", {}, {{"dtype", x.dtype()}, {"shape", shape_value(x.shape())}},
                      {x.node().type});
  }
  for (const Tensor& x : nodes) {
    if (is_superseded(x.node())) given[&x.node()] = values_[&x.node()] = restoring(x);
  }
  // TensorFlow's Identity would share the memory that an assignment then writes.
  for (const Tensor& x : nodes) {
    if (!is_node(x) || late_.contains(&x.node()) || is_op(x, noop_initializer_op)) continue;
    for (const Tensor& input : x.node().inputs) {
      if (!is_op(input, variable_op) || copies_.contains(&input.node())) continue;
      const OriginScope origin(input.node().origin);
      copies_[&input.node()] = foreign("DeepCopy", {value_of(input)}, {}, {input.node().type});
    }
  }
}

Tensor Variables::value_of(const Tensor& node) const {
  return is_node(node) ? values_.at(&node.node()) : node;
}

Tensors Variables::needs_of(const Tensor& node) const {
  Tensors needs;
  for (const Tensors* list : {&node.node().inputs, &node.node().after}) {
    for (const Tensor& x : *list) {
      if (is_node(x) && !is_source(x.node()))
        std::ranges::copy(tensors_in({value_of(x)}), std::back_inserter(needs));
    }
  }
  return needs;
}

Tensor Variables::restoring(const Tensor& initializer) const {
  const Tensor& variable = initializer.node().inputs[0];
  return foreign("Assign", {value_of(variable), kept_value(variable)});
}

Tensor Variables::read(const Tensor& variable, const Tensor& reader) {
  if (same_node(variable, effects_token())) return after(needs_of(reader), dummy_value());
  if (same_node(variable, reader)) return value_of(variable);
  if (!late_.contains(&reader.node())) return copies_.at(&variable.node());
  return foreign("DeepCopy", {value_of(variable)}, {}, {variable.node().type, needs_of(reader)});
}

void Variables::write(const Tensor& variable, const Tensor& value, const Tensor& writer) {
  if (same_node(variable, effects_token())) return writes_.push_back(value);
  const bool is_plain = is_op(writer, assign_op);
  ForeignOptions options{variable.node().type, needs_of(writer)};
  if (copies_.contains(&variable.node()) && !(is_plain && Call(writer).attr<bool>("initial")))
    options.controls.push_back(copies_.at(&variable.node()));
  // Use AssignAdd or AssignSub where possible, since TensorFlow runs nodes concurrently.
  const Change change = is_plain ? Call(writer).attr<Change>("change") : Change::set;
  const Tensor& amount = writer.node().inputs.back();
  if (change != Change::set && static_shape(amount) == variable.shape() &&
      !is_op(amount, variable_op)) {
    return writes_.push_back(foreign(change == Change::add ? "AssignAdd" : "AssignSub",
                                     {value_of(variable), value_of(amount)}, {}, options));
  }
  writes_.push_back(foreign("Assign", {value_of(variable), value}, {}, options));
}

Tensor Variables::finish(const Tensor& node, const Tensor& value) {
  Tensors controls = std::exchange(writes_, {});
  Tensor& result = values_[&node.node()];
  const Tensors& inputs = node.node().inputs;
  if (is_op(node, assign_op)) return result = controls.front();
  if (is_op(node, noop_initializer_op)) return result = restoring(node);
  if (!has_value(node)) {
    std::ranges::copy(needs_of(node), std::back_inserter(controls));
    return result = foreign("NoOp", {}, {}, {Type{DType::bool_}, controls});
  }
  if (is_op(node, default_op)) {
    return result = foreign("PlaceholderWithDefault", {{"dtype", value}},
                            {{"shape", shape_value(static_shape(node))}}, {node.node().type});
  }
  for (const Tensor& first : node.node().after) {
    const auto follows = [&](const Tensor& x) {
      return std::ranges::any_of(x.node().after, std::bind_front(same_node, first));
    };
    if (std::ranges::none_of(inputs, follows))
      std::ranges::copy(tensors_in({value_of(first)}), std::back_inserter(controls));
  }
  if (is_sequence(value) && !is_listed(value)) return result = value;
  return result = map_tensors(value, std::bind_front(after, controls));
}

}  // namespace plait::tensorflow
