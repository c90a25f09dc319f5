// The ONNX importer.
//
//   file.cpp       parses the file
//   functions.cpp  inlines the model's own functions
//   schedule.cpp   finds the nodes that the outputs need, and all that is unsupported among them
//   import.cpp     gives each name its tensor, node by node
//   types.cpp      reads dtypes, and the types of inputs and outputs
//   tensors.cpp    reads stored tensors
//   store.cpp      tells parameters from buffers and constants, and makes them
//   modes.cpp      tells which batch norms and dropouts follow train() and eval()
//   rule.cpp       calls a node's rule, now or once shapes are known
//   rules/         what each ONNX op means, in public ops
#pragma once

#include <filesystem>

#include "formats/common/file.hpp"
#include "model/definition.hpp"

namespace plait::onnx {

/// External data is looked up beside `path`, which is empty if the model is loaded from memory.
ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options);

}  // namespace plait::onnx
