// Matmuls through cuBLASLt.
#pragma once

#include <cstdint>

#include "backends/cuda/libraries/algorithm.hpp"
#include "backends/cuda/libraries/api.hpp"
#include "plait/dtype.hpp"

struct cublasLtContext;

namespace plait::cuda {

/// A batch of matmuls a · b. Its Addresses are the result, a, b, a bias for each column, and the
/// residual. The result and the residual are dense and row-major.
struct Matmul {
  struct Matrix {
    bool column_major = false;
    /// The leading dimension: the stride between rows, or between columns if column-major.
    std::int64_t pitch = 0;
    std::int64_t batch_stride = 0;
    /// Of the first element, in bytes.
    std::uint32_t alignment = 0;
  };

  /// That of the operands. The result of int8 is int32, and that of float8 is float32.
  DType dtype = DType::float32;
  std::int64_t batch = 1;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  Matrix a{};
  Matrix b{};
  Fusion fusion{};
  /// The number of sequences that its rows come from, if known. It affects only autotuning.
  std::int64_t samples = 1;
};

class Cublas {
 public:
  Cublas();

  static std::size_t version();
  [[nodiscard]] Algorithms search(const Matmul& problem, std::size_t most) const;
  /// The algorithm that problems with a similar number of rows share, if it solves this one. It is
  /// nearly as fast as the best, and each new kernel takes cuBLAS about 10 ms to load.
  [[nodiscard]] Algorithms search_shared(const Matmul& problem);

 private:
  struct SharedAlgorithms;

  Owned<cublasLtContext*> handle_;
  std::shared_ptr<SharedAlgorithms> shared_;
};

}  // namespace plait::cuda
