// Protobuf copies all bytes that it parses, and most of a model's bytes are its weights. So it is
// given the model without them.
#pragma once

#include <optional>
#include <string>

#include "formats/common/file.hpp"

namespace plait::onnx {

/// The message, in which the main graph's large initializers only say where in `model` their raw
/// data lies. There is none if it is malformed.
std::optional<std::string> skeleton_of(Bytes model);

}  // namespace plait::onnx
