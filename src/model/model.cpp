// Constructing a Model, validating its inputs, and calling it.
#include "plait/model.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/driver.hpp"
#include "core/support/environment.hpp"
#include "core/tensor/exposure.hpp"
#include "core/tensor/sequence.hpp"
#include "core/tensor/sharing.hpp"
#include "core/tensor/variable.hpp"
#include "model/derived_models.hpp"
#include "model/language_model.hpp"
#include "model/state.hpp"
#include "nn/modes.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

void require_known_names(const auto& given, const std::vector<TensorSpec>& specs) {
  for (const auto& entry : given) {
    if (std::ranges::count(specs, entry.first, &TensorSpec::name) == 0) {
      fail("the model has no input \"{}\"; its inputs are {}", entry.first, names_of(specs));
    }
  }
}

void require_trainable(const ModelDefinition& definition) {
  if (definition.unsupported_in_training.empty()) return;
  fail("train: plait would not train the model as its source does, because of:\n  {}",
       fmt::join(definition.unsupported_in_training, "\n  "));
}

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
  if (spec.shape && is_ranked(x)) {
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
      engine({.precision = definition.dtype.value_or(DType::float32), .refolds = true},
             definition.weights) {
  definition.weights = engine.weights();
  definition.derived = std::make_shared<DerivedModels>();
  for (const auto& [name, parameter] : definition.parameters) parameters.push_back(parameter);
  graphs_.try_emplace(&definition.graph, definition.graph);
  for (const ModelDefinition::Alternative& alternative : definition.alternatives)
    graphs_.try_emplace(&alternative.graph, alternative.graph);
}

Tensors checked_inputs(const ModelDefinition& definition, const Tensors& inputs) {
  const auto has_default = [&](const TensorSpec& spec) {
    return definition.default_inputs.contains(spec.name);
  };
  if (inputs.size() > definition.inputs.size() ||
      !std::all_of(definition.inputs.begin() + std::ssize(inputs), definition.inputs.end(),
                   has_default)) {
    fail("the model takes {} input{} ({}), but was given {}", definition.inputs.size(),
         definition.inputs.size() == 1 ? "" : "s", names_of(definition.inputs), inputs.size());
  }
  Tensors values;
  for (const TensorSpec& spec : definition.inputs) {
    Tensor x = values.size() < inputs.size() ? inputs[values.size()] : Tensor();
    if (!x.defined() && has_default(spec))
      x = astype(full_like(values.front(), definition.default_inputs.at(spec.name)), spec.dtype);
    values.push_back(checked_value(definition.adapts_inputs ? adapted(x, spec) : x, spec));
  }
  return values;
}

Tensors Model::State::presented(Tensors outputs) {
  std::ranges::replace_if(outputs, is_absent, Tensor());
  return outputs;
}

const Dag& graph_for(const ModelDefinition& definition, const Tensors& values, bool training) {
  const auto serves = [](const Tensor& input, const Tensor& x) {
    const auto fits = [](auto fixed, auto size) { return fixed == unknown_dim || fixed == size; };
    return is_ranked(x) && std::ranges::equal(input.shape(), x.shape(), fits);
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
  const Dag& graph =
      graph_for(definition, values, mode == Trace::Mode::training || is_recorded_training);
  auto& [program, new_sizes, growing_caches] = graphs_.at(&graph);
  Engine::Request request{definition.device, mode};
  if (visit) {
    request.visit = std::move(visit);
  } else if (!mode) {
    request.new_sizes = &new_sizes;
    request.growing_caches = &growing_caches;
  }
  return engine.run(program, std::move(values), request);
}

Model::Model(ModelDefinition definition) : state_(std::make_shared<State>(std::move(definition))) {
  const ModelDefinition& own = state_->definition;
  require_precision("a model", own.dtype);
  for (const auto& [name, cell] : own.parameters) register_parameter(name, cell);
  for (const auto& [name, cell] : own.buffers) register_buffer(name, cell);
  Module::to(own.device);
  eval();
}

const std::vector<TensorSpec>& Model::inputs() const { return state_->definition.inputs; }
const std::vector<TensorSpec>& Model::outputs() const { return state_->definition.outputs; }
const ModelDefinition& Model::definition() const { return state_->definition; }
Device Model::device() const { return state_->definition.device; }

void Model::to(Device device) {
  state_->engine.clear();
  Module::to(device);
  state_->definition.device = device;
  state_->definition.derived->clear();
  if (!state_->definition.language) return;
  // Copies of a Model share its state.
  LanguageModel language = *state_->definition.language;
  for (Model* part : language.parts()) part->to(device);
}

void Model::train(bool mode) {
  if (mode) {
    // As a submodule, it may be put back into evaluation mode before it is called.
    if (!nn::PassingModeOn::is_active()) require_trainable(state_->definition);
    std::ranges::for_each(state_->parameters, expose);
  }
  Module::train(mode);
}

Tensors Model::call(const Tensors& inputs) const try {
  if (recorder_of(inputs) != nullptr)
    return replay(state_->definition.graph, state_->checked(inputs));
  const Trace* trace = Trace::current();
  std::optional<Trace::Mode> mode;
  if (records_a_model()) {
    mode = Trace::Mode::deferred;
    if (nn::is_pinned(*this))
      fail("trace: a Model cannot be kept in another mode than the one around it");
    if (nn::RecordedModes::current() != nullptr && training())
      require_trainable(state_->definition);
  } else if (const bool trains = training(); trains || trace != nullptr || compilation_is_off()) {
    if (trains) require_trainable(state_->definition);
    mode = trains ? Trace::Mode::training : Trace::Mode::evaluation;
  }
  const Tensors values = state_->checked(inputs);
  const auto run = [&] { return state_->run(values, mode); };
  Tensors outputs = trace != nullptr || !is_grad_enabled()
                        ? run()
                        : state_->trial.run(tensors_in(values), state_->parameters, run);
  // When run op by op, an output may be a view of the caller's array.
  std::ranges::transform(outputs, outputs.begin(), owned);
  return State::presented(std::move(outputs));
} catch (const std::bad_alloc&) {
  fail("the host has not enough memory to compile or run the model");
}

Tensor Model::forward(const Tensor& x) const {
  if (outputs().size() != 1)
    fail("the model has {} outputs ({}); use call() or run()", outputs().size(),
         names_of(outputs()));
  return call({x}).front();
}

Tensors Model::order_inputs(const TensorMap& inputs) const {
  require_known_names(inputs, this->inputs());
  Tensors ordered;
  for (const TensorSpec& spec : this->inputs()) {
    const auto found = inputs.find(spec.name);
    if (found == inputs.end() && !spec.is_optional &&
        !definition().default_inputs.contains(spec.name))
      fail("the input \"{}\" is missing; the model takes {}", spec.name, names_of(this->inputs()));
    ordered.push_back(found == inputs.end() ? Tensor() : found->second);
  }
  return ordered;
}

TensorMap Model::run(const TensorMap& inputs) const {
  const Tensors results = call(order_inputs(inputs));
  TensorMap named;
  for (std::size_t i = 0; i < results.size(); ++i) named.emplace(outputs()[i].name, results[i]);
  return named;
}

Tensors Model::example_inputs(const ShapeMap& shapes) const {
  require_known_names(shapes, inputs());
  Tensors examples;
  for (const TensorSpec& spec : inputs()) {
    const auto given = shapes.find(spec.name);
    if (given == shapes.end() && (!spec.shape || element_count(*spec.shape) == unknown_dim)) {
      fail("the input \"{}\" needs a shape, since the model leaves it open: {}", spec.name,
           spec.shape ? to_string(*spec.shape) : "any rank");
    }
    examples.push_back(zeros(given != shapes.end() ? given->second : *spec.shape,
                             {.dtype = spec.dtype, .device = device()}));
    if (spec.is_sequence) examples.back() = as_sequence({examples.back()});
  }
  return state_->checked(examples);
}

void Model::warmup(const ShapeMap& shapes) const {
  // Back ends autotune and capture a Plan only once it has been run repeatedly.
  constexpr int runs = 3;
  const NoGrad no_grad;
  const auto run = [](const Stage& stage, const CompiledStage* plans, const Tensors& inputs) {
    Tensors results;
    // Skip a stage that assigns variables, which would advance a stateful model. Only the last can.
    for (int i = 0; i < runs && stage.prefix.updates.empty(); ++i) results = plans->run(inputs);
    return results;
  };
  state_->run(example_inputs(shapes), {}, run);
  device().synchronize();
}

}  // namespace plait
