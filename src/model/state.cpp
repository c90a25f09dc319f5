#include "model/state.hpp"

#include <algorithm>

#include "core/tensor/sequence.hpp"
#include "core/tensor/variable.hpp"
#include "nn/modes.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

Tensor checked_tensor(const Tensor& x, const TensorSpec& spec) {
  const Type& type = x.node().type;
  if (is_sequence(x)) fail("the input \"{}\" has a sequence in the place of a tensor", spec.name);
  if (type.dtype != spec.dtype) {
    fail("the input \"{}\" must be {}, but is {}", spec.name, to_string(spec.dtype),
         to_string(type.dtype));
  }
  if (spec.shape && type.ranked && !std::ranges::equal(*spec.shape, type.shape, sizes_fit)) {
    fail("the input \"{}\" must have the shape {}, but has {}", spec.name, to_string(*spec.shape),
         to_string(type.shape));
  }
  return read(x);
}

Tensor adapted(Tensor x, const TensorSpec& spec) {
  if (!x.defined() || is_sequence(x)) return x;
  if (spec.shape && x.node().type.ranked) {
    const std::int64_t extra = x.ndim() - std::ssize(*spec.shape);
    if (extra == 1 && x.shape(-1) == 1) x = squeeze(x, -1);
    if (extra == -1 && spec.shape->back() == 1) x = expand_dims(x, -1);
  }
  return astype(x, spec.dtype);
}

Tensor checked_value(const Tensor& x, const TensorSpec& spec) {
  if (!x.defined() && spec.is_optional) return no_value(spec.dtype);
  if (!x.defined()) fail("the input \"{}\" is undefined", spec.name);
  if (!spec.is_sequence) return checked_tensor(x, spec);
  if (!is_sequence(x)) fail("the input \"{}\" must be a sequence of tensors", spec.name);
  if (!is_listed(x)) return x;
  Tensors items;
  for (const Tensor& item : items_of(x)) items.push_back(checked_tensor(item, spec));
  return make_sequence(std::move(items), spec.dtype);
}

}  // namespace

Model::State::State(ModelDefinition source)
    : definition(std::move(source)),
      engine({.precision = definition.dtype.value_or(DType::float32), .refolds = true}) {
  for (const auto& [name, parameter] : definition.parameters) parameters.push_back(parameter);
  const auto lay_out = [this](const Dag& graph) {
    programs_.emplace(&graph, std::make_shared<const Program>(graph));
  };
  lay_out(definition.graph);
  for (const ModelDefinition::Alternative& alternative : definition.alternatives)
    lay_out(alternative.graph);
}

Tensors Model::State::checked(const Tensors& inputs) const {
  if (inputs.size() != definition.inputs.size()) {
    fail("the model takes {} input{} ({}), but was given {}", definition.inputs.size(),
         definition.inputs.size() == 1 ? "" : "s", names_of(definition.inputs), inputs.size());
  }
  Tensors values;
  for (const TensorSpec& spec : definition.inputs) {
    const Tensor& x = inputs[values.size()];
    values.push_back(checked_value(definition.adapts_inputs ? adapted(x, spec) : x, spec));
  }
  return values;
}

Tensors Model::State::presented(Tensors outputs) {
  std::ranges::replace_if(outputs, is_absent, Tensor());
  return outputs;
}

const Dag& Model::State::graph_for(const Tensors& values, bool training) const {
  const auto serves = [](const Tensor& input, const Tensor& x) {
    const auto fits = [](auto fixed, auto size) { return fixed == unknown_dim || fixed == size; };
    return x.node().type.ranked && std::ranges::equal(input.shape(), x.shape(), fits);
  };
  for (const auto& [graph, is_for_training] : definition.alternatives) {
    if ((training || !is_for_training) && std::ranges::equal(graph.inputs, values, serves))
      return graph;
  }
  return definition.graph;
}

Tensors Model::State::run(Tensors values, std::optional<Trace::Mode> mode, Engine::Visitor visit) {
  const nn::RecordedModes* recorded = nn::RecordedModes::current();
  const bool is_recorded_training =
      mode == Trace::Mode::deferred && recorded != nullptr && recorded->training();
  const Dag& graph = graph_for(values, mode == Trace::Mode::training || is_recorded_training);
  return engine.run(programs_.at(&graph), std::move(values),
                    {definition.device, mode, std::move(visit)});
}

}  // namespace plait
