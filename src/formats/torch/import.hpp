// The importer of torch.export's .pt2 archives.
#pragma once

#include <filesystem>

#include "formats/common/file.hpp"
#include "model/definition.hpp"

namespace plait::torch {

/// Whether the file is for this importer to read, or to explain.
bool is_model(Bytes bytes);
ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options);

}  // namespace plait::torch
