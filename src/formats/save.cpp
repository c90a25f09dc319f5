// Model::save(): hands a model to the exporter that the file's suffix names.
#include "formats/file.hpp"
#include "formats/onnx/export/export.hpp"
#include "formats/tosa/export.hpp"
#include "model/state.hpp"

namespace plait {

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  const std::string suffix = suffix_of(path);
  if (suffix == ".onnx") {
    onnx::export_model(state_->definition, path, options);
  } else if (suffix == ".mlir") {
    tosa::export_model(state_->definition, path, options);
  } else if (suffix == ".safetensors") {
    save_safetensors(path, state_dict(), {.metadata = metadata()});
  } else {
    fail("cannot save {}: its name must end in .onnx, .mlir or .safetensors", path.string());
  }
}

}  // namespace plait
