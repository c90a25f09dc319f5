// load() and Session::restore() pass a file to its reader. The format is detected from the
// contents, since a cache or a pipe may give the file any name.
#include "core/graph/folding_limit.hpp"
#include "core/tensor/exposure.hpp"
#include "formats/common/file.hpp"
#include "formats/common/saved_generation.hpp"
#include "formats/gguf/file.hpp"
#include "formats/gguf/import.hpp"
#include "formats/huggingface/import.hpp"
#include "formats/keras/import.hpp"
#include "formats/onnx/import.hpp"
#include "formats/tensorflow/import.hpp"
#include "formats/torch/import.hpp"
#include "plait/autograd.hpp"
#include "plait/io.hpp"
#include "plait/session.hpp"

namespace plait {
namespace {

ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options) {
  if (gguf::is_file(bytes)) return gguf::import_model(bytes, options);
  if (torch::is_model(bytes)) return torch::import_model(bytes, path, options);
  if (keras::is_model(bytes)) return keras::import_model(bytes, path, options);
  if (tensorflow::is_model(bytes)) return tensorflow::import_model(bytes, path, options);
  return with_saved_generation(onnx::import_model(bytes, path, options), options);
}

/// `path` is empty if the model is loaded from memory.
std::string name_of(const std::filesystem::path& path) {
  return path.empty() ? "the model" : path.string();
}

/// Calls `import` with the options, whose device is then set.
ModelDefinition imported(const std::filesystem::path& path, LoadOptions options,
                         const auto& import) {
  const Device device = options.device ? *options.device : get_device();
  options.device = device;
  const DeviceScope on_cpu{Device()};
  const GradMode differentiable(true);
  const FoldingLimit folding_limit;
  ModelDefinition definition = attempt("load", name_of(path), [&] { return import(options); });
  definition.device = device;
  definition.dtype = options.dtype;
  return definition;
}

ModelDefinition definition_of(Bytes bytes, const std::filesystem::path& path,
                              const LoadOptions& options) {
  return imported(path, options, std::bind_front(import_model, bytes, path));
}

ModelDefinition definition_in(const std::filesystem::path& path, const LoadOptions& options) {
  const InputFile file(path);
  ModelDefinition definition = definition_of(file.bytes(), path, options);
  file.require_unchanged();
  return definition;
}

Model model_of(ModelDefinition definition, const std::filesystem::path& path) {
  for (const auto& [name, parameter] : definition.parameters) hide(parameter);
  return attempt("load", name_of(path), [&] { return Model(std::move(definition)); });
}

}  // namespace

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  const std::filesystem::path file = tensorflow::graph_file(path);
  if (huggingface::is_folder(file))
    return model_of(imported(file, options, std::bind_front(huggingface::import_model, file)),
                    file);
  return model_of(definition_in(file, options), file);
}

Model load(std::span<const std::byte> bytes, const LoadOptions& options) {
  return model_of(definition_of(bytes, {}, options), {});
}

void Session::restore(const std::filesystem::path& path, const Tensors& variables) const {
  const bool is_foreign = tensorflow::is_checkpoint(path);
  const TensorMap saved =
      is_foreign ? tensorflow::read_checkpoint(path) : load_safetensors(path, {.device = Device()});
  try {
    assign_saved(saved, variables, is_foreign);
  } catch (const Error& error) {
    fail("cannot restore {}: {}", path.string(), error.what());
  }
}

}  // namespace plait
