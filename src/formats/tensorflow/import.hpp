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

/// A checkpoint, which TensorFlow calls a tensor bundle, is named by a prefix. It consists of
/// PREFIX.index and files such as PREFIX.data-00000-of-00001.
bool is_checkpoint(const std::filesystem::path& prefix);
/// The checkpoint's tensors, on the CPU. Tensors that were saved in slices are reassembled, and
/// strings are left out.
TensorMap read_checkpoint(const std::filesystem::path& prefix);

}  // namespace plait::tensorflow
