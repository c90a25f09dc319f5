#include "ops/convolution/window.hpp"

#include <array>

#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

/// Far above any real attribute value, and low enough that the product of two cannot overflow.
constexpr std::int64_t largest_attribute = std::int64_t{1} << 30;

void count_outputs(WindowAxis& axis, AutoPad auto_pad, bool ceil_mode) {
  if (auto_pad != AutoPad::none) {
    axis.output = ceil_div(axis.input, axis.stride);
    const auto total =
        std::max<std::int64_t>(((axis.output - 1) * axis.stride) + axis.span() - axis.input, 0);
    axis.before = auto_pad == AutoPad::same_upper ? total / 2 : total - (total / 2);
    axis.after = total - axis.before;
    return;
  }
  const std::int64_t room =
      axis.before + axis.input + axis.after - axis.span() + (ceil_mode ? axis.stride - 1 : 0);
  if (room < 0) {
    fail("a window that spans {} does not fit a padded size of {}", axis.span(),
         axis.before + axis.input + axis.after);
  }
  axis.output = (room / axis.stride) + 1;
  if (ceil_mode && (axis.output - 1) * axis.stride >= axis.before + axis.input) --axis.output;
}

}  // namespace

std::vector<std::int64_t> window_setting(const Call& call, std::string_view name, std::size_t count,
                                         std::int64_t least) {
  const std::vector<std::int64_t>& given = call.ints(name);
  if (given.size() != 1 && given.size() != count &&
      (name != "padding" || 2 * given.size() != count)) {
    fail("{} has {} values, for an input of {}", name, given.size(), to_string(call.shape(0)));
  }
  std::vector<std::int64_t> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    values[i] = given[i % given.size()];
    if (values[i] < least || values[i] > largest_attribute)
      fail("{} cannot be {}", name, values[i]);
  }
  return values;
}

Shape kernel_of_weight(const Call& call) {
  Shape sizes(call.shape(1).begin() + 2, call.shape(1).end());
  for (const std::int64_t size : sizes) {
    if (size == 0 || size > largest_attribute)
      fail("the kernel of the weight {} cannot have a size of {}", to_string(call.shape(1)), size);
  }
  return sizes;
}

Window window_of(const Call& call) {
  const Shape& shape = call.shape(0);
  if (shape.size() < 3)
    fail("the input must be [batch, channels, sizes...], not {}", to_string(shape));
  const std::size_t count = shape.size() - 2;
  const bool pools = call.has("kernel_size");
  const Shape sizes =
      pools ? window_setting(call, "kernel_size", count, 1) : kernel_of_weight(call);
  const Shape strides =
      pools && call.ints("stride").empty() ? sizes : window_setting(call, "stride", count, 1);
  const Shape dilations = window_setting(call, "dilation", count, 1);
  const Shape padding = window_setting(call, "padding", 2 * count, 0);

  Window window;
  for (std::size_t i = 0; i < count; ++i) {
    WindowAxis axis{shape[i + 2], unknown_dim, sizes[i],          strides[i],
                    dilations[i], padding[i],  padding[count + i]};
    if (axis.input != unknown_dim && axis.size != unknown_dim) {
      count_outputs(axis, call.attr<AutoPad>("auto_pad"), pools && call.attr<bool>("ceil_mode"));
    }
    window.push_back(axis);
  }
  return window;
}

Shape windowed_shape(std::int64_t batch, std::int64_t channels, const Window& window,
                     std::int64_t WindowAxis::* field) {
  Shape shape{batch, channels};
  for (const WindowAxis& axis : window) shape.push_back(axis.*field);
  return shape;
}

Shape per_axis(const Window& window, std::int64_t WindowAxis::* field) {
  Shape values(window.size());
  std::ranges::transform(window, values.begin(), field);
  return values;
}

Shape pads_of(const Window& window) {
  Shape pads;
  for (const WindowAxis& axis : window) pads.insert(pads.begin(), {axis.before, axis.overhang()});
  return pads;
}

Tensor extract_windows(const Tensor& x, const Window& window, Scalar fill) {
  Tensor windows = pad(x, pads_of(window), {.value = fill});
  int position = 2;
  for (const WindowAxis& axis : window) {
    windows = unfold(windows, position, axis.size, axis.stride, axis.dilation);
    windows = slice(windows, 0, axis.output, {.axes = position++});
  }
  return windows;
}

Tensor with_spatial_axes(int axes, std::string_view op, const Tensor& x,
                         const std::function<Tensor(const Tensor&)>& function) {
  static constexpr std::array names{"length", "height, width", "depth, height, width"};
  if (!is_ranked(x) || x.ndim() == axes + 2) return function(x);
  if (x.ndim() == axes + 1) return squeeze(function(expand_dims(x, 0)), 0);
  fail("{}{}d: the input must be [batch, channels, {}], with or without the batch, not {}", op,
       axes, names.at(axes - 1), to_string(x.shape()));
}

}  // namespace plait
