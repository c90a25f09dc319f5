// What cuBLAS and cuDNN have in common: each offers several ways to solve a problem.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <functional>
#include <vector>

namespace plait::cuda {

/// The addresses of a problem's result and then of its inputs, with null for one that it lacks.
using Addresses = std::array<void*, 5>;

struct Algorithm {
  std::size_t workspace_bytes = 0;
  std::function<void(const Addresses& tensors, void* workspace, CUstream stream)> enqueue;
};

/// The likeliest to be fast comes first. Empty if the library cannot solve the problem.
using Algorithms = std::vector<Algorithm>;

/// What follows a product in the same launch: relu(product + bias + residual), or its GELU.
struct Fusion {
  bool bias = false;
  bool residual = false;
  bool relu = false;
  /// In its form with tanh.
  bool gelu = false;
};

}  // namespace plait::cuda
