#pragma once

#include "formats/common/file.hpp"
#include "model/definition.hpp"

namespace plait::tensorflow {

/// Whether the bytes start as a GraphDef, a MetaGraphDef or a SavedModel does.
bool is_model(Bytes bytes);
/// `path` itself, or the graph file inside it if it is a SavedModel folder.
std::filesystem::path graph_file(const std::filesystem::path& path);

/// `path` is the file of the bytes, if there is one. Saved variables are looked up beside it.
ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options);

}  // namespace plait::tensorflow
