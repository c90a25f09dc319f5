// The geometry that convolution and pooling share.
#pragma once

#include <vector>

#include "core/op.hpp"

namespace plait {

/// How a window slides along one spatial axis.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  /// The padding. With `ceil_mode`, the last window may reach beyond even `after`.
  std::int64_t before = 0;
  std::int64_t after = 0;

  /// The distance from a window's first element to its last, plus one.
  [[nodiscard]] std::int64_t span() const { return ((size - 1) * dilation) + 1; }
};

using Window = std::vector<WindowAxis>;

/// Resolves and checks the attributes of a convolution or a pooling: stride, padding, dilation,
/// auto_pad and, for pooling, kernel_size and ceil_mode.
Window window_of(const Call& call);

/// [batch, channels, outputs...]
Shape windowed_shape(std::int64_t batch, std::int64_t channels, const Window& window);

/// x as [batch, channels, outputs..., sizes...], with `fill` outside of it.
Tensor extract_windows(const Tensor& x, const Window& window, Scalar fill);

}  // namespace plait
