// Calling a Model.
#include "plait/model.hpp"

#include <algorithm>

#include "core/environment.hpp"
#include "core/variable.hpp"
#include "model/state.hpp"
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

}  // namespace

Model::Model(ModelDefinition definition) : state_(std::make_shared<State>(std::move(definition))) {
  const ModelDefinition& own = state_->definition;
  if (own.dtype && own.dtype != DType::float32 && !is_half(*own.dtype)) {
    fail("a model can run in float32, float16 or bfloat16, but not in {}", to_string(*own.dtype));
  }
  for (const auto& [name, cell] : own.parameters) register_parameter(name, cell);
  for (const auto& [name, cell] : own.buffers) register_buffer(name, cell);
  Module::to(own.device);
  eval();
}

const std::vector<TensorSpec>& Model::inputs() const { return state_->definition.inputs; }
const std::vector<TensorSpec>& Model::outputs() const { return state_->definition.outputs; }
Device Model::device() const { return state_->definition.device; }

void Model::to(Device device) {
  state_->forget();
  Module::to(device);
  state_->definition.device = device;
}

Tensors Model::call(const Tensors& inputs) const {
  const Tensors values = state_->on_device(state_->checked(inputs));
  const Trace* trace = Trace::current();
  if (trace != nullptr &&
      (trace->mode() == Trace::Mode::deferred || !state_->can_specialize(values))) {
    return replay(state_->definition.graph, values);
  }
  if (const bool trains = training(); trains || trace != nullptr || compilation_is_off()) {
    return replay(
        *state_->specialized(values, trains ? Trace::Mode::training : Trace::Mode::evaluation),
        values);
  }
  const std::shared_ptr<State::Compiled> compiled = state_->compiled(values);
  Tensors results = compiled->runner.run(values);
  compiled->recomputation.record(values, compiled->readings, results);
  return results;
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
    if (found == inputs.end())
      fail("the input \"{}\" is missing; the model takes {}", spec.name, names_of(this->inputs()));
    ordered.push_back(found->second);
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
  }
  return state_->checked(examples);
}

void Model::warmup(const ShapeMap& shapes) const {
  // Back ends tune and capture a Plan once it recurs.
  constexpr int runs = 3;
  const Tensors examples = state_->on_device(example_inputs(shapes));
  const std::shared_ptr<State::Compiled> compiled = state_->compiled(examples);
  // A run would advance a model that keeps state.
  if (!compiled->runner.plan().assigned.empty()) return;
  for (int i = 0; i < runs; ++i) compiled->runner.run(examples);
  device().synchronize();
}

}  // namespace plait
