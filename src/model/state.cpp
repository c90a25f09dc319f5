#include "model/state.hpp"

#include <algorithm>

#include "core/sequence.hpp"
#include "core/variable.hpp"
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
      engine({.device = definition.device, .precision = definition.dtype.value_or(DType::float32)}),
      whole_(std::make_shared<const Program>(definition.graph)) {}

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

Tensors Model::State::drive(Tensors values, std::optional<Trace::Mode> mode,
                            const Engine::RunFront& run) {
  return engine.drive(whole_, std::move(values), mode, run);
}

}  // namespace plait
