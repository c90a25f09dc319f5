// Which BatchNormalization and Dropout nodes follow train() and eval().
//
// A file holds a model in one mode, and does not say which. A node that is stored in that mode is
// taken to follow it. Any other was pinned by its source, and does what the specification says.
#pragma once

#include <unordered_set>

#include "formats/onnx/file.hpp"

namespace plait::onnx {

/// The nodes that do not follow. It must be called before the model's tensors are taken.
std::unordered_set<const proto::Node*> pinned_nodes(const proto::Model& model);

}  // namespace plait::onnx
