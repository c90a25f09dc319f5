// The part of an epilogue that a kernel applies to its sums while they are in registers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace plait::cpu::simd {

/// The result is clamp(sums + bias + residual). Either term may be null.
struct Finish {
  /// One for each column.
  const float* bias = nullptr;
  const float* residual = nullptr;
  /// The stride between the residual's rows.
  std::int64_t residual_step = 0;
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();

  /// The same for the block that starts at this row and column.
  [[nodiscard]] Finish at(std::int64_t row, std::int64_t column) const {
    return {bias != nullptr ? bias + column : nullptr,
            residual != nullptr ? residual + (row * residual_step) + column : nullptr,
            residual_step, lowest, highest};
  }
  /// Finishes a single sum, that of the first row and column.
  [[nodiscard]] float apply(float sum) const {
    if (bias != nullptr) sum += *bias;
    if (residual != nullptr) sum += *residual;
    return std::min(std::max(sum, lowest), highest);
  }
};

}  // namespace plait::cpu::simd
