#pragma once

#include "formats/common/file.hpp"
#include "model/definition.hpp"

namespace plait::tensorflow {

/// Whether the bytes start as a GraphDef, a MetaGraphDef or a SavedModel does.
bool is_model(Bytes bytes);
/// `path`, or if it is the folder of a SavedModel, the file with its graph.
std::filesystem::path graph_file(const std::filesystem::path& path);

/// `path` is where the bytes came from, if anywhere. Saved variables lie beside it.
ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options);

}  // namespace plait::tensorflow
