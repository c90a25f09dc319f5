// Computations that several formats express with plait's ops in the same way.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

/// tensordot(): the sum of products over pairs of axes. The remaining axes of `a` come before those
/// of `b`.
Tensor contracted(const Tensor& a, const Tensor& b, const std::vector<std::int64_t>& of_a,
                  const std::vector<std::int64_t>& of_b);

/// The tanh approximation of GELU, for a format that has no op for it.
Tensor gelu_by_tanh(const Tensor& x);

}  // namespace plait
