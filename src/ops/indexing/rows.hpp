// Writing whole slices along the first axis. `updates` has the axes of `indices`, and then the
// other axes of x, or else is one number.
#pragma once

#include "plait/tensor.hpp"

namespace plait {

/// Where an index repeats, the last wins.
Tensor put_rows(const Tensor& x, const Tensor& indices, const Tensor& updates);
Tensor add_rows(const Tensor& x, const Tensor& indices, const Tensor& updates);

}  // namespace plait
