// The ONNX importer.
//
//   file.cpp       parses the file and reads its tensors
//   schedule.cpp   finds the nodes that the outputs need, and all that is unsupported among them
//   roles.cpp      tells parameters from buffers and constants
//   import.cpp     gives each name its tensor, node by node
//   rule.cpp       calls a node's rule, now or once shapes are known
//   rules/         what each ONNX op means, in public ops
#pragma once

#include <filesystem>

#include "model/definition.hpp"

namespace plait::onnx {

ModelDefinition import_model(const std::filesystem::path& path, const LoadOptions& options);

}  // namespace plait::onnx
