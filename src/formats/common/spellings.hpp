// Computations that several formats spell in plait's ops in the same way.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

/// The sum of products over pairs of axes. The other axes of `a` come before those of `b`.
Tensor contracted(const Tensor& a, const Tensor& b, const std::vector<std::int64_t>& of_a,
                  const std::vector<std::int64_t>& of_b);

/// GELU's approximation, for a format that has tanh but no op for it.
Tensor gelu_by_tanh(const Tensor& x);

}  // namespace plait
