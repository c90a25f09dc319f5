// The geometry that convolution and pooling share.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "core/graph/op.hpp"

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

  /// The input position of element `tap` of window `i`.
  [[nodiscard]] std::int64_t position(std::int64_t i, std::int64_t tap) const {
    return (i * stride) - before + (tap * dilation);
  }

  /// How far the last window reaches beyond the input.
  [[nodiscard]] std::int64_t overhang() const {
    return std::max<std::int64_t>(position(output - 1, size - 1) + 1 - input, 0);
  }

  struct Taps {
    std::int64_t first = 0;
    std::int64_t last = 0;
    [[nodiscard]] std::int64_t count() const { return last - first; }
  };
  /// The elements [first, last) of window `i` that lie inside the input, or the padded input.
  [[nodiscard]] Taps taps(std::int64_t i, bool with_padding = false) const {
    const std::int64_t start = (i * stride) - (with_padding ? 0 : before);
    const std::int64_t end = with_padding ? before + input + after : input;
    if (start >= 0 && start + span() <= end) return {0, size};
    const std::int64_t first = std::min(start < 0 ? ceil_div(-start, dilation) : 0, size);
    return {first, std::clamp(ceil_div(end - start, dilation), first, size)};
  }
};

using Window = std::vector<WindowAxis>;

/// A window of one or two axes as one of two.
struct Plane {
  explicit Plane(const Window& window)
      : vertical(window.size() > 1 ? window.front() : WindowAxis()), horizontal(window.back()) {}

  WindowAxis vertical;
  WindowAxis horizontal;
};

/// Whether a convolution has one filter for each channel.
inline bool is_depthwise(const Call& convolution) {
  return convolution.shape(1)[1] == 1 && convolution.shape(1)[0] == convolution.shape(0)[1];
}

inline bool has_padding(const Window& window) {
  return std::ranges::any_of(window, [](const WindowAxis& x) { return x.before + x.after > 0; });
}

/// One field of each axis.
Shape per_axis(const Window& window, std::int64_t WindowAxis::* field);

/// The amounts for pad() that cover every window.
Shape pads_of(const Window& window);

/// Resolves and checks the attributes of a convolution or a pooling: stride, padding, dilation,
/// auto_pad and, for pooling, kernel_size and ceil_mode.
Window window_of(const Call& call);

/// The attribute `name`, expanded to one value for each of `count` axes. Each must be at least
/// `least`.
Shape window_setting(const Call& call, std::string_view name, std::size_t count,
                     std::int64_t least);

/// The spatial sizes of the weight, which is input 1 and has rank 3 or more. Throws if they are not
/// a valid `kernel_size`.
Shape kernel_of_weight(const Call& call);

/// The gradients of the convolution with this window. window_of_adjoint() recovers the window from
/// a call of either gradient op.
Tensor convolution_input_gradient(const Tensor& dy, const Tensor& weight, const Window& window,
                                  std::int64_t groups);
Tensor convolution_weight_gradient(const Tensor& x, const Tensor& dy, const Window& window,
                                   std::int64_t groups);
Window window_of_adjoint(const Call& call);

/// Adds `bias`, if it is defined, along axis 1.
Tensor add_channel_bias(const Tensor& y, const Tensor& bias);

/// [batch, channels, outputs...], or with another `field` of each axis in place of the outputs.
Shape windowed_shape(std::int64_t batch, std::int64_t channels, const Window& window,
                     std::int64_t WindowAxis::* field = &WindowAxis::output);

/// The windows of x as [batch, channels, outputs..., sizes...]. The padding is `fill`.
Tensor extract_windows(const Tensor& x, const Window& window, Scalar fill);

/// For each window of x, the position of its first maximum within the channel. `windows_of` behaves
/// like extract_windows().
Tensor first_maxima(const Tensor& x,
                    const std::function<Tensor(const Tensor&, Scalar)>& windows_of);

/// Calls function(x) for the 1-D, 2-D or 3-D form of `op`, where x has `axes` spatial axes. If x
/// has no batch axis, one is added for the call.
Tensor with_spatial_axes(int axes, std::string_view op, const Tensor& x,
                         const std::function<Tensor(const Tensor&)>& function);

}  // namespace plait
