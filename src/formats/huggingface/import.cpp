#include "formats/huggingface/import.hpp"

#include <set>

#include "formats/common/file.hpp"
#include "formats/huggingface/architectures.hpp"
#include "formats/onnx/import.hpp"
#include "model/language_model.hpp"
#include "plait/io.hpp"

namespace plait::huggingface {
namespace {

constexpr const char* config_file = "config.json";
constexpr const char* weights_file = "model.safetensors";
constexpr const char* index_file = "model.safetensors.index.json";

/// A link to nowhere counts, so that reading it tells what is wrong.
bool is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

std::set<std::string> shards_in(const Folder& folder) {
  if (folder.has(weights_file)) return {weights_file};
  const Settings places = Settings::read(folder.file(index_file)).child("weight_map");
  std::set<std::string> shards;
  for (const auto& entry : places.json().items()) shards.insert(places.text(entry.key()));
  return shards;
}

ModelDefinition import_native(const Folder& folder, const LoadOptions& options) {
  using Importer = ModelDefinition (*)(const Folder&, const LoadOptions&);
  static const std::map<std::string_view, Importer> importers{
      {"llama", import_decoder},   {"mistral", import_decoder},     {"qwen2", import_decoder},
      {"qwen3", import_decoder},   {"bert", import_encoder},        {"distilbert", import_encoder},
      {"roberta", import_encoder}, {"xlm-roberta", import_encoder}, {"camembert", import_encoder}};
  const std::string type = folder.config.text("model_type", "");
  const auto found = importers.find(type);
  if (found == importers.end()) {
    throw Unsupported(
        fmt::format("the architecture \"{}\" (model type \"{}\")", folder.architecture(), type));
  }
  if (folder.config.has("quantization_config")) folder.config.refuse("quantization_config");
  if (!folder.has(weights_file) && !folder.has(index_file))
    throw Unsupported(fmt::format("a folder without {} or {}", weights_file, index_file));
  return found->second(folder, options);
}

/// Where Optimum leaves a model that is one file. Empty if there is none.
std::filesystem::path onnx_file_in(const Folder& folder) {
  if (folder.config.flag("is_encoder_decoder", false)) return {};
  for (const char* name : {"model.onnx", "decoder_model_merged.onnx"}) {
    for (const std::filesystem::path& path : {folder.path / name, folder.path / "onnx" / name}) {
      if (is_there(path)) return path;
    }
  }
  return {};
}

ModelDefinition import_onnx(const Folder& folder, const std::filesystem::path& path,
                            const LoadOptions& options) {
  ModelDefinition model =
      parse_file(path, [&](Bytes bytes) { return onnx::import_model(bytes, path, options); });
  const auto is_cache = [](const TensorSpec& spec) {
    return spec.name.starts_with("past_key_values");
  };
  if (std::ranges::none_of(model.inputs, is_cache) || !options.outputs.empty()) return model;
  return with_generation(std::move(model), folder.generation(), options);
}

}  // namespace

bool Folder::has(const std::filesystem::path& name) const { return is_there(path / name); }

std::filesystem::path Folder::file(const std::string& name) const {
  if (std::filesystem::path(name).has_parent_path() || name == "..")
    fail("\"{}\" is not in the folder itself", name);
  return path / name;
}

std::string Folder::architecture() const {
  const std::vector<std::string> names = config.texts("architectures");
  return names.empty() ? "" : names.front();
}

nn::PretrainedWeights Folder::weights() const {
  nn::PretrainedWeights all;
  for (const std::string& shard : shards_in(*this)) {
    for (const auto& [name, tensor] : load_safetensors(file(shard))) all.add(name, tensor);
  }
  return all;
}

GenerationConfig Folder::generation() const {
  const std::filesystem::path own = path / "generation_config.json";
  const Settings settings = is_there(own) ? Settings::read(own) : config;
  GenerationConfig result{
      .stop_tokens = (settings.has("eos_token_id") ? settings : config).tokens("eos_token_id"),
      .suppress_tokens = settings.tokens("suppress_tokens"),
      .begin_suppress_tokens = settings.tokens("begin_suppress_tokens")};
  for (const char* key : {"n_positions", "max_position_embeddings"}) {
    if (config.has(key)) result.context_length = config.size(key);
  }
  return result;
}

bool is_folder(const std::filesystem::path& path) {
  return !path.empty() && is_there(path / config_file);
}

ModelDefinition import_model(const std::filesystem::path& path, const LoadOptions& options) {
  const Folder folder{path, Settings::read(path / config_file)};
  try {
    return import_native(folder, options);
  } catch (const Unsupported&) {
    const std::filesystem::path exported = onnx_file_in(folder);
    if (exported.empty()) throw;
    return import_onnx(folder, exported, options);
  }
}

}  // namespace plait::huggingface
