// A language model maps whole sequences to logits, and carries the Models that generate with a
// cache. All of them have the same variables, and pack them once.
#pragma once

#include "model/definition.hpp"
#include "plait/generation.hpp"

namespace plait {

struct LanguageModel {
  Model decoder;
  /// The same without "attention_mask", which is faster for prompts of equal length.
  std::optional<Model> unmasked_decoder{};
  std::optional<Model> encoder{};
  GenerationConfig config{};

  [[nodiscard]] std::vector<Model*> parts();
};

/// The definition of language_model().
ModelDefinition define_language_model(LanguageModel language);

/// The same for a decoder that is being loaded. `options` must have a device.
ModelDefinition with_generation(ModelDefinition decoder, const GenerationConfig& config,
                                const LoadOptions& options);

}  // namespace plait
