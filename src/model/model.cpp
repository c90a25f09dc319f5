// Calling a Model.
#include "plait/model.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/driver.hpp"
#include "core/support/environment.hpp"
#include "core/tensor/exposure.hpp"
#include "core/tensor/sequence.hpp"
#include "core/tensor/sharing.hpp"
#include "core/tensor/variable.hpp"
#include "model/state.hpp"
#include "nn/modes.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

template <class Map>
void require_known_names(const Map& given, const std::vector<TensorSpec>& specs) {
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

}  // namespace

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
}

void Model::train(bool mode) {
  if (mode) {
    // As a part of a module, it may be put back into evaluation mode before it is called.
    if (!nn::PassingModeOn::is_active()) require_trainable(state_->definition);
    std::ranges::for_each(state_->parameters, expose);
  }
  Module::train(mode);
}

Tensors Model::call(const Tensors& inputs) const try {
  const Trace* trace = Trace::current();
  std::optional<Trace::Mode> mode;
  if (recorder_of(inputs) != nullptr)
    return replay(state_->definition.graph, state_->checked(inputs));
  if (trace != nullptr && trace->mode() == Trace::Mode::deferred) {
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
  const auto run = [&] { return state_->run(values, mode, Engine::execute); };
  Tensors outputs = trace != nullptr || !is_grad_enabled()
                        ? run()
                        : state_->trial.run(tensors_in(values), state_->parameters, run);
  // Op by op, an output may be a view of the caller's array.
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
    if (found == inputs.end() && !spec.is_optional)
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
  // Back ends tune and capture a Plan once it recurs.
  constexpr int runs = 3;
  const NoGrad no_grad;
  const auto run = [](const Stage& stage, const CompiledStage* plans, const Tensors& inputs) {
    Tensors results;
    // A run would advance a model that keeps state. Only its last stage assigns that.
    for (int i = 0; i < runs && stage.prefix.updates.empty(); ++i) results = plans->run(inputs);
    return results;
  };
  state_->run(example_inputs(shapes), {}, run);
  device().synchronize();
}

}  // namespace plait
