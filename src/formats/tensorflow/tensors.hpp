// Converts dtypes, shapes and tensors to and from TensorFlow's.
#pragma once

#include <optional>

#include "formats/common/allowance.hpp"
#include "plait/tensor.hpp"
#include "tensorflow/schema.pb.h"

namespace plait::tensorflow {

/// A reference type maps to the type that it refers to. Empty for strings, handles and the like.
std::optional<DType> dtype_from(int type);
/// As dtype_from(), but throws if there is none.
DType required_dtype(int type);
proto::DataType data_type_of(DType dtype);

/// Empty if the rank is unknown.
std::optional<Shape> shape_from(const proto::Shape& shape);
void store(const std::optional<Shape>& shape, proto::Shape& stored);

/// The tensor, on the CPU. If the message omits repeated elements, the full size is charged to
/// `room`.
Tensor tensor_from(const proto::Tensor& stored, Allowance& room);
void store(const Tensor& x, proto::Tensor& stored);

}  // namespace plait::tensorflow
