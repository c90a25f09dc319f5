// Windows that slide over each channel on its own: depthwise convolution and pooling.
#pragma once

#include <cstdint>
#include <limits>

#include "ops/window.hpp"

namespace plait::cpu::simd {

enum class WindowKind : std::uint8_t { weighted, maximum, mean, mean_with_padding };

/// One image, with its channels innermost.
struct Windows {
  WindowKind kind = WindowKind::weighted;
  WindowAxis vertical;
  WindowAxis horizontal;
  std::int64_t channels = 0;
  const float* x = nullptr;
  float* y = nullptr;
  /// [height][width][channels]
  const float* weights = nullptr;
  /// The result is clamp(window + bias). The bias may be null.
  const float* bias = nullptr;
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
};

/// Computes one row of the result.
void slide_windows(const Windows& windows, std::int64_t row);

/// Adds to `dx`, which lies as `x` does, the gradient of a max pooling whose own gradient is in
/// `y`. The first of equal maxima gets it all.
void spread_to_maxima(const Windows& windows, float* dx);

}  // namespace plait::cpu::simd
