// The types that a file declares for its inputs and outputs.
#pragma once

#include "formats/onnx/file.hpp"
#include "plait/model.hpp"

namespace plait::onnx {

/// Throws for a type that plait lacks.
TensorSpec spec_of(const proto::Value::Type& type);
TensorSpec input_spec(const proto::Value& input);
/// Describes `value`, which `graph` calls `name`.
TensorSpec output_spec(const proto::Graph& graph, const std::string& name, const Tensor& value);

}  // namespace plait::onnx
