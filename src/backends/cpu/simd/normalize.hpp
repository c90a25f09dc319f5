// Kernels that normalise one row of adjacent floats. The result may overwrite the row.
#pragma once

#include <cstdint>

namespace plait::cpu::simd {

struct SoftmaxOptions {
  float scale = 1;
  /// Added to the scaled row. May be null.
  const float* mask = nullptr;
  /// Whether a row that is all -inf gives zeros, and not NaN.
  bool zero_if_masked = false;
};
void softmax(const float* x, float* y, std::int64_t count, const SoftmaxOptions& options);
void log_softmax(const float* x, float* y, std::int64_t count);

/// `weight` and `bias` may be null. Unless it `centres` the row, this is RMS norm.
void layer_norm(const float* x, float* y, std::int64_t count, const float* weight,
                const float* bias, float eps, bool centres);

}  // namespace plait::cpu::simd
