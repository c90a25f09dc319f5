#include "formats/common/saved_generation.hpp"

#include "formats/common/metadata.hpp"
#include "formats/huggingface/settings.hpp"
#include "model/language_model.hpp"

namespace plait {

ModelDefinition as_saved_decoder(const ModelDefinition& model) {
  if (!model.language || model.language->encoder) return model;
  const GenerationConfig& config = model.language->config;
  Json settings{{"stop_tokens", config.stop_tokens},
                {"suppress_tokens", config.suppress_tokens},
                {"begin_suppress_tokens", config.begin_suppress_tokens},
                {"pad_token", config.pad_token}};
  if (config.context_length) settings["context_length"] = *config.context_length;
  ModelDefinition decoder = model.language->decoder.definition();
  decoder.metadata = model.metadata;
  decoder.metadata[generation_key] = settings.dump();
  return decoder;
}

ModelDefinition with_saved_generation(ModelDefinition loaded, const LoadOptions& options) {
  const auto entry = loaded.metadata.extract(generation_key);
  if (entry.empty() || !options.outputs.empty()) return loaded;
  const std::string what = std::string("its metadata ") + generation_key;
  const huggingface::Settings settings(read_json(entry.mapped(), what), what);
  GenerationConfig config{.stop_tokens = settings.tokens("stop_tokens"),
                          .suppress_tokens = settings.tokens("suppress_tokens"),
                          .begin_suppress_tokens = settings.tokens("begin_suppress_tokens"),
                          .pad_token = settings.integer("pad_token", 0)};
  if (settings.has("context_length")) config.context_length = settings.integer("context_length");
  return with_generation(std::move(loaded), config, options);
}

}  // namespace plait
