// trace(): recording a user's function or module as a Model.
#include <algorithm>
#include <unordered_set>

#include "core/support/fail.hpp"
#include "core/tensor/stored_weights.hpp"
#include "model/state.hpp"
#include "nn/modes.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

std::vector<TensorSpec> specs_of(const Tensors& values, const std::vector<std::string>& names,
                                 std::string_view role) {
  if (!names.empty() && names.size() != values.size())
    fail("trace: there are {} {}s, but {} names for them", values.size(), role, names.size());
  std::vector<TensorSpec> specs;
  for (const Tensor& x : values) {
    std::string name =
        values.size() == 1 ? std::string(role) : fmt::format("{}_{}", role, specs.size());
    if (!names.empty()) name = names[specs.size()];
    if (std::ranges::count(specs, name, &TensorSpec::name) > 0)
      fail("trace: two {}s are named \"{}\"", role, name);
    const Type& type = x.node().type;
    specs.push_back(
        {std::move(name), type.ranked ? std::optional(type.shape) : std::nullopt, type.dtype});
  }
  return specs;
}

void name_variables(ModelDefinition& definition, const nn::Module* owner) {
  if (owner != nullptr) {
    definition.parameters = owner->named_parameters();
    definition.buffers = owner->named_buffers();
  }
  std::unordered_set<const Node*> named;
  for (const nn::NamedTensors* list : {&definition.parameters, &definition.buffers}) {
    for (const auto& [name, cell] : *list) named.insert(&cell.node());
  }
  Tensors used;
  const auto note = [&](const Dag& graph) {
    std::ranges::copy(variables_read(graph), std::back_inserter(used));
    for (const Update& update : graph.updates) used.push_back(update.variable);
  };
  note(definition.graph);
  for (const ModelDefinition::Alternative& alternative : definition.alternatives)
    note(alternative.graph);
  for (const Tensor& cell : used) {
    if (is_stored(cell) || !named.insert(&cell.node()).second) continue;
    nn::NamedTensors& list = cell.requires_grad() ? definition.parameters : definition.buffers;
    list.emplace_back(
        fmt::format("{}_{}", cell.requires_grad() ? "parameter" : "buffer", list.size()), cell);
  }
}

struct Recording {
  Dag graph;
  bool depends_on_mode;
};

Recording record(const Function& function, const Tensors& inputs, bool training) {
  Trace trace(Trace::Mode::deferred);
  const nn::RecordedModes modes(training);
  const GradMode differentiable(true);
  return {trace.finish(inputs, function(inputs)), modes.was_used()};
}

/// A function that cannot be recorded in training mode can still be used for evaluation.
void record_training(ModelDefinition& definition, const Function& function) try {
  Dag graph = record(function, definition.graph.inputs, true).graph;
  if (!std::ranges::equal(graph.outputs, definition.graph.outputs, {}, &Tensor::dtype,
                          &Tensor::dtype))
    fail("it gives other outputs than in evaluation");
  definition.alternatives.push_back({.graph = std::move(graph), .is_for_training = true});
} catch (const std::exception& error) {
  definition.unsupported_in_training.push_back(
      fmt::format("the traced function in training mode: {}", error.what()));
}

}  // namespace

Model trace(const Function& function, const Tensors& examples, const TraceOptions& options,
            const nn::Module* owner) {
  ModelDefinition definition;
  definition.dtype = options.dtype;
  definition.inputs = specs_of(examples, options.input_names, "input");
  for (const auto& [name, axes] : options.dynamic) {
    const auto spec = std::ranges::find(definition.inputs, name, &TensorSpec::name);
    if (spec == definition.inputs.end())
      fail("trace: there is no input \"{}\"; the inputs are {}", name, names_of(definition.inputs));
    Shape& shape = spec->shape.value();
    for (const int axis : axes) shape[normalize_axis(axis, shape.size())] = unknown_dim;
  }
  Tensors inputs;
  for (const TensorSpec& spec : definition.inputs) {
    inputs.push_back(
        make_placeholder({spec.dtype, spec.shape.value()}, examples[inputs.size()].device()));
  }
  Recording evaluation = record(function, inputs, false);
  definition.graph = std::move(evaluation.graph);
  if (evaluation.depends_on_mode) record_training(definition, function);
  definition.outputs = specs_of(definition.graph.outputs, options.output_names, "output");
  name_variables(definition, owner);

  // The Model shares the function's variables, so it runs on their device.
  Tensors placed = variables_read(definition.graph);
  std::ranges::copy(examples, std::back_inserter(placed));
  definition.device = placed.empty() ? get_device() : placed.front().device();
  return Model(std::move(definition));
}

Model trace(const nn::Module& module, const Tensor& example, const TraceOptions& options) {
  return trace([&](const Tensors& inputs) { return Tensors{module(inputs[0])}; }, {example},
               options, &module);
}

}  // namespace plait
