// Dtypes, shapes and tensors, to and from TensorFlow's.
#pragma once

#include <optional>

#include "formats/common/allowance.hpp"
#include "plait/tensor.hpp"
#include "tensorflow/schema.pb.h"

namespace plait::tensorflow {

/// A reference counts as what it refers to. There is none for strings, handles and the like.
std::optional<DType> dtype_from(int type);
/// The same, or an error.
DType required_dtype(int type);
proto::DataType data_type_of(DType dtype);

/// There is none if the rank is unknown.
std::optional<Shape> shape_from(const proto::Shape& shape);
void store(const std::optional<Shape>& shape, proto::Shape& stored);

/// On the CPU. One that leaves out elements is charged to `room`.
Tensor tensor_from(const proto::Tensor& stored, Allowance& room);
void store(const Tensor& x, proto::Tensor& stored);

}  // namespace plait::tensorflow
