// Writing whole slices along the first axis. `updates` is a scalar, or has the axes of `indices`
// followed by the remaining axes of x.
#pragma once

#include "plait/tensor.hpp"

namespace plait {

/// Where an index repeats, the last wins.
Tensor put_rows(const Tensor& x, const Tensor& indices, const Tensor& updates);
Tensor add_rows(const Tensor& x, const Tensor& indices, const Tensor& updates);

}  // namespace plait
