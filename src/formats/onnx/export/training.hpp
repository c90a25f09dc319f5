// A Model may have a second graph for training, and a file has only one.
#pragma once

#include "model/definition.hpp"

namespace plait::onnx {

/// Whether such a graph gives other results than the model's own does in training mode, or assigns
/// a variable that this reads.
bool trains_by_another_graph(const ModelDefinition& model);

}  // namespace plait::onnx
