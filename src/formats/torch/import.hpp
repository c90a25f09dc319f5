// The importer of torch.export's .pt2 archives.
#pragma once

#include <filesystem>

#include "formats/common/file.hpp"
#include "model/definition.hpp"

namespace plait::torch {

/// Whether this importer should handle the file, either by reading it or by explaining why it
/// cannot.
bool is_model(Bytes bytes);
ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options);

}  // namespace plait::torch
