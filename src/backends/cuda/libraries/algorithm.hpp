// What cuBLAS and cuDNN have in common: each offers several algorithms for a problem.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <functional>
#include <vector>

namespace plait::cuda {

/// The addresses of a problem's result and then of its inputs, with null for an absent input.
using Addresses = std::array<void*, 5>;

struct Algorithm {
  std::size_t workspace_bytes = 0;
  std::function<void(const Addresses& tensors, void* workspace, CUstream stream)> enqueue;
};

/// Best first, according to the library's heuristic. Empty if the library cannot solve the problem.
using Algorithms = std::vector<Algorithm>;

/// The epilogue of a matmul or convolution: the ReLU or GELU of result + bias + residual.
struct Fusion {
  bool bias = false;
  bool residual = false;
  bool relu = false;
  /// The tanh approximation.
  bool gelu = false;
};

}  // namespace plait::cuda
