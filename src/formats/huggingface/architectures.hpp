// The architectures of transformers that plait builds by itself.
#pragma once

#include "formats/huggingface/settings.hpp"
#include "model/definition.hpp"

namespace plait::huggingface {

struct Folder {
  std::filesystem::path path;
  /// Its config.json.
  Settings config;

  [[nodiscard]] bool has(const std::filesystem::path& name) const;
  /// Throws for a name that leads out of the folder.
  [[nodiscard]] std::filesystem::path file(const std::string& name) const;
  /// The class that saved it, such as "LlamaForCausalLM". It may be empty.
  [[nodiscard]] std::string architecture() const;
  /// The tensors of its safetensors files. Reading them is slow, so the settings are checked first.
  [[nodiscard]] nn::PretrainedWeights weights() const;
  [[nodiscard]] GenerationConfig generation() const;
};

/// For the model types llama, mistral, qwen2 and qwen3.
ModelDefinition import_decoder(const Folder& folder, const LoadOptions& options);

/// For bert, distilbert, roberta, xlm-roberta and camembert.
ModelDefinition import_encoder(const Folder& folder, const LoadOptions& options);

}  // namespace plait::huggingface
