#include "formats/common/native_decoder.hpp"

#include <algorithm>

#include "core/support/fail.hpp"
#include "core/tensor/convert.hpp"
#include "model/decoder_ports.hpp"
#include "runtime/weight_cache.hpp"

namespace plait {
namespace {

/// Gives `model` its inputs, outputs and graph. `cache` is the type of each cache, if it has any.
ModelDefinition with_decoder_graph(ModelDefinition model, const nn::Decoder& decoder,
                                   const nn::DecoderConfig& config, bool is_masked,
                                   std::optional<DType> cache) {
  const Shape tokens{unknown_dim, unknown_dim};
  model.inputs = {{ids_name, tokens, DType::int64}};
  if (is_masked) model.inputs.push_back({mask_name, tokens, DType::int64});
  model.outputs = {{"logits", Shape{unknown_dim, unknown_dim, config.vocabulary}, DType::float32}};
  const Shape cached{unknown_dim, config.key_heads, unknown_dim, config.head_size};
  for (std::size_t layer = 0; cache && layer < config.windows.size(); ++layer) {
    for (const char* part : {"key", "value"}) {
      model.inputs.push_back({fmt::format("past_key_values.{}.{}", layer, part), cached, *cache});
      model.outputs.push_back({fmt::format("present.{}.{}", layer, part), cached, *cache});
    }
  }
  Trace trace(Trace::Mode::deferred);
  Tensors inputs;
  std::ranges::transform(model.inputs, std::back_inserter(inputs), placeholder_for);
  // The caches follow a place for the logits.
  Tensors outputs(inputs.begin() + (is_masked ? 1 : 0), inputs.end());
  outputs[0] = decoder(inputs[0], is_masked ? inputs[1] : Tensor(), std::span(outputs).subspan(1));
  model.graph = trace.finish(inputs, outputs);
  return model;
}

}  // namespace

ModelDefinition define_decoder(const nn::DecoderConfig& config, nn::PretrainedWeights weights,
                               const GenerationConfig& generation, const LoadOptions& options) {
  require_whole_model(options);
  ModelDefinition shared;
  shared.device = options.device.value_or(Device());
  shared.dtype = options.dtype;
  shared.weights = std::make_shared<WeightCache>();
  // Mixed precision would leave the caches in float32, since they are inputs and outputs. The CPU's
  // attention wants them so.
  const DType dtype = shared.device.is_gpu() && options.dtype && is_half(*options.dtype)
                          ? *options.dtype
                          : DType::float32;
  const nn::Decoder decoder(config, weights, dtype);
  shared.parameters = weights.finish();

  ModelDefinition whole = with_decoder_graph(shared, decoder, config, true, std::nullopt);
  whole.default_inputs[mask_name] = 1;
  whole.language = std::make_shared<const LanguageModel>(LanguageModel{
      .decoder = Model(with_decoder_graph(shared, decoder, config, true, dtype)),
      .unmasked_decoder = Model(with_decoder_graph(shared, decoder, config, false, dtype)),
      .config = generation});
  return whole;
}

void require_whole_model(const LoadOptions& options) {
  if (!options.inputs.empty() || !options.outputs.empty() || !options.shapes.empty() ||
      !options.signature.empty())
    fail("the options inputs, outputs, shapes and signature do not apply to this kind of model");
}

std::int64_t checked_size(std::string_view name, std::int64_t size) {
  constexpr std::int64_t most = 1 << 24;
  if (size < 1 || size > most)
    fail("its setting \"{}\" must be from 1 to {}, not {}", name, most, size);
  return size;
}

}  // namespace plait
