// An ONNX file: its messages, and the tensors that they hold or point to.
#pragma once

#include <filesystem>

#include "plait/tensor.hpp"
#include "schema.pb.h"

namespace plait::onnx {

/// Throws, saying why, unless the file is a whole ONNX model.
proto::Model read_model(const std::filesystem::path& path);

/// A tensor of the model at `path`. It frees the message's bytes as it goes, so each message
/// can be read once.
Tensor take_tensor(proto::Tensor& message, const std::filesystem::path& path);

/// Whether `domain` names the standard operator set.
inline bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

/// The version of the standard operator set that the model uses, or 0 if it uses none.
std::int64_t opset_of(const proto::Model& model);

}  // namespace plait::onnx
