// Which BatchNormalization and Dropout nodes follow train() and eval().
//
// A file stores a model in one mode, and does not say which. A node that is stored in that mode is
// assumed to follow the model's mode. Any other node was pinned to its mode by the source code, and
// behaves as the specification says.
#pragma once

#include <unordered_set>

#include "formats/onnx/file.hpp"

namespace plait::onnx {

/// The nodes that do not follow the model's mode. Call it before TensorReader::take() frees the
/// tensors.
std::unordered_set<const proto::Node*> pinned_nodes(const proto::Model& model);

}  // namespace plait::onnx
