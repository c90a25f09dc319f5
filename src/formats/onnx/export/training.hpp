// A Model may have a second graph for training, and a file has only one.
#pragma once

#include "model/definition.hpp"

namespace plait::onnx {

/// Whether the training graph computes something other than the main graph does in training mode,
/// or assigns a variable that the main graph reads.
bool trains_by_another_graph(const ModelDefinition& model);

}  // namespace plait::onnx
