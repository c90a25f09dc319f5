// Protobuf copies all the bytes that it parses, and most of a model's bytes are weights. So
// protobuf is given a copy of the model without them.
#pragma once

#include <optional>
#include <string>

#include "formats/common/file.hpp"

namespace plait::onnx {

/// The serialised model, with the raw data of the main graph's large initializers replaced by its
/// position in `model`. Empty if the model is malformed.
std::optional<std::string> skeleton_of(Bytes model);

}  // namespace plait::onnx
