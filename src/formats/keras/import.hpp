// The importer of Keras's .keras and .h5 files.
//
// An Archive gives the configuration, from which read_layers() makes a tree of layers. A Schedule
// writes that out as a list of steps, and the Rule of each records it in plait's ops.
#pragma once

#include <filesystem>

#include "formats/common/file.hpp"
#include "model/definition.hpp"

namespace plait::keras {

/// Whether the file is for this importer to read, or to explain.
bool is_model(Bytes bytes);
ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options);

}  // namespace plait::keras
