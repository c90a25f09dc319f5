#include "model/language_model.hpp"

#include <algorithm>
#include <set>

#include "model/decoder_ports.hpp"
#include "ops/control/deferred.hpp"
#include "ops/shape/sizes.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

/// Records the model's graph. Which of its alternatives applies is known only with the shapes.
Tensors inlined(const Model& model, const Tensors& inputs) {
  if (model.definition().alternatives.empty()) return replay(model.definition().graph, inputs);
  std::vector<Type> results;
  for (const TensorSpec& spec : model.outputs())
    results.push_back({.dtype = spec.dtype, .ranked = false});
  const auto rule = [model](const Tensors& values) {
    return replay(graph_for(model.definition(), values, replays_in_training() == true), values);
  };
  return defer("model", inputs, results, rule, {.needs = Needs::replay});
}

Tensor logits_of(const Model& decoder, const DecoderPorts& ports, const Tensor& ids,
                 const Tensor& mask, const TensorMap& encoded) {
  using Role = DecoderPorts::Role;
  const auto value_of = [&](Role role) {
    if (role == Role::positions) return maximum(cumulative_sum(mask, 1) - 1, 0);
    if (role == Role::cache_positions) return arange(extent(ids, 1));
    if (role == Role::has_past) return tensor({false});
    if (role == Role::token_types) return zeros_like(ids);
    return role == Role::ids ? ids : mask;
  };
  Tensors states;
  for (const DecoderPorts::State& state : ports.states())
    states.push_back(state.empty(extent(ids, 0)));
  return inlined(decoder, ports.arguments(value_of, states, encoded))[ports.logits()];
}

/// Two parts may have different variables of one name.
void adopt_variables(ModelDefinition& whole, const ModelDefinition& part,
                     const std::string& prefix) {
  std::set<const Node*> variables;
  std::set<std::string> names;
  for (const auto list : {&ModelDefinition::parameters, &ModelDefinition::buffers}) {
    for (const auto& [name, variable] : whole.*list) {
      variables.insert(&variable.node());
      names.insert(name);
    }
  }
  for (const auto list : {&ModelDefinition::parameters, &ModelDefinition::buffers}) {
    for (const auto& [name, variable] : part.*list) {
      if (!variables.contains(&variable.node()))
        (whole.*list).emplace_back(names.contains(name) ? prefix + name : name, variable);
    }
  }
  std::ranges::copy(part.unsupported_in_training,
                    std::back_inserter(whole.unsupported_in_training));
}

}  // namespace

std::vector<Model*> LanguageModel::parts() {
  std::vector<Model*> all{&decoder};
  if (unmasked_decoder) all.push_back(&*unmasked_decoder);
  if (encoder) all.push_back(&*encoder);
  return all;
}

ModelDefinition define_language_model(LanguageModel language) {
  const auto& [decoder, unmasked_decoder, encoder, config] = language;
  const DecoderPorts ports(decoder, encoder);
  const ModelDefinition& own = decoder.definition();
  ModelDefinition whole;
  whole.device = own.device;
  whole.dtype = own.dtype;
  whole.metadata = own.metadata;
  whole.weights = own.weights;
  adopt_variables(whole, own, "decoder.");
  if (encoder) {
    adopt_variables(whole, encoder->definition(), "encoder.");
    whole.inputs = encoder->inputs();
  }
  const std::size_t ids = whole.inputs.size();
  const Shape tokens{unknown_dim, unknown_dim};
  whole.inputs.push_back({encoder ? "decoder_input_ids" : ids_name, tokens, DType::int64});
  const bool is_masked = !encoder && ports.takes(DecoderPorts::Role::mask);
  if (is_masked) whole.inputs.push_back({mask_name, tokens, DType::int64});
  if (std::ranges::count(whole.inputs, mask_name, &TensorSpec::name) > 0)
    whole.default_inputs[mask_name] = 1;
  whole.outputs = {decoder.outputs()[ports.logits()]};

  Trace trace(Trace::Mode::deferred);
  const GradMode differentiable(true);
  const DeviceScope constants_on{Device()};
  Tensors inputs;
  std::ranges::transform(whole.inputs, std::back_inserter(inputs), placeholder_for);
  const Tensors sources(inputs.begin(), inputs.begin() + static_cast<std::ptrdiff_t>(ids));
  const TensorMap encoded =
      encoder ? encoded_by(*encoder, sources, inlined(*encoder, sources)) : TensorMap();
  const Tensor mask = is_masked ? inputs.back() : ones_like(inputs[ids]);
  whole.graph = trace.finish(inputs, {logits_of(decoder, ports, inputs[ids], mask, encoded)});
  whole.language = std::make_shared<const LanguageModel>(std::move(language));
  return whole;
}

ModelDefinition with_generation(ModelDefinition decoder, const GenerationConfig& config,
                                const LoadOptions& options) {
  decoder.device = options.device.value_or(Device());
  decoder.dtype = options.dtype;
  return define_language_model({.decoder = Model(std::move(decoder)), .config = config});
}

Model language_model(const Model& decoder, const LanguageModelOptions& options) try {
  const auto& language = decoder.definition().language;
  LanguageModel parts = language ? *language : LanguageModel{decoder};
  if (options.encoder) parts.encoder = options.encoder;
  parts.config = options.config;
  return Model(define_language_model(std::move(parts)));
} catch (const Error& error) {
  fail("language_model: {}", error.what());
}

GenerationConfig generation_config(const Model& model) {
  const auto& language = model.definition().language;
  return language ? language->config : GenerationConfig();
}

}  // namespace plait
