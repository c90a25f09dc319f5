// The importer of Keras's .keras and .h5 files.
//
// An Archive gives the configuration, from which read_layers() makes a tree of layers. A Schedule
// flattens that into a list of steps, and each step's Rule records it with plait's ops.
#pragma once

#include <filesystem>

#include "formats/common/file.hpp"
#include "model/definition.hpp"

namespace plait::keras {

/// Whether this importer should handle the file, either by reading it or by explaining why it
/// cannot.
bool is_model(Bytes bytes);
ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options);

}  // namespace plait::keras
