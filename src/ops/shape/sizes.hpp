// The sizes of axes as tensors of rank 0, which are concrete unless the size is dynamic.
#pragma once

#include "ops/support.hpp"

namespace plait {

inline Tensor int64_tensor(std::int64_t value) { return scalar_tensor(value, DType::int64); }

/// The rank of `x` may be unknown too.
inline Tensor extent(const Tensor& x, int axis) {
  const std::int64_t size = is_ranked(x) ? x.shape(axis) : unknown_dim;
  return size != unknown_dim ? int64_tensor(size) : take(shape_of(x), int64_tensor(axis));
}

}  // namespace plait
