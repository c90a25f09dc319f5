// load(): hands a file to its importer. A file is judged by its contents, since a cache or a pipe
// may give it any name.
#include "formats/onnx/import.hpp"

namespace plait {

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  return Model(onnx::import_model(path, options));
}

Model load(std::span<const std::byte> bytes, const LoadOptions& options) {
  return Model(onnx::import_model(bytes, options));
}

}  // namespace plait
