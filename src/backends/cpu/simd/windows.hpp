// Windows that slide over each channel on its own: depthwise convolution and pooling.
#pragma once

#include <cstdint>

#include "backends/cpu/simd/finish.hpp"
#include "ops/convolution/window.hpp"

namespace plait::cpu::simd {

enum class WindowKind : std::uint8_t { weighted, maximum, mean, mean_with_padding };

/// One image, with its channels innermost.
struct Windows {
  WindowKind kind = WindowKind::weighted;
  WindowAxis deep{};
  WindowAxis vertical;
  WindowAxis horizontal;
  std::int64_t channels = 0;
  const float* x = nullptr;
  float* y = nullptr;
  /// The strides between pixels.
  std::int64_t x_step = channels;
  std::int64_t y_step = channels;
  /// [depth][height][width][channels]
  const float* weights = nullptr;
  /// It has no residual.
  Finish finish{};
};

/// Computes one row of the result. The rows of a volume are counted through its planes.
void slide_windows(const Windows& windows, std::int64_t row);

/// Adds what one row of `y`, the gradient of a depthwise convolution's result, gives its weights.
void add_weight_gradient(const Windows& windows, std::int64_t row, float* sums);

/// Adds the gradient of a max pooling in a plane to `dx`, which has the layout of `x`. `y` holds
/// the gradient of the result. Among equal maxima, the first gets all of it.
void spread_to_maxima(const Windows& windows, float* dx);

}  // namespace plait::cpu::simd
