// Linear algebra beyond matmul().
#pragma once

#include <string>

#include "plait/tensor.hpp"

namespace plait {

/// NumPy's einsum: "ij,jk->ik", with or without an arrow, ellipses and repeated labels. Operands
/// are multiplied from left to right.
Tensor einsum(const std::string& equation, const Tensors& operands);

/// The cross product of vectors of three elements along `axis`. The other axes broadcast.
Tensor cross(const Tensor& a, const Tensor& b, int axis = -1);

}  // namespace plait
