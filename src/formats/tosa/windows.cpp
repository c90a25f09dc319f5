// Convolution and pooling. TOSA's versions take channels last, have two or three spatial axes, and
// require the last window to end exactly where the padded input does.
#include <fmt/format.h>

#include "formats/tosa/rules.hpp"
#include "ops/convolution/window.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait::tosa {
namespace {

/// The longest span of a window at TOSA's level 8K.
constexpr std::int64_t longest_span = 8192;

bool is_pooling(const Call& call) {
  return is_op(call.output(), max_pool_op) || is_op(call.output(), avg_pool_op);
}

/// The first axis, the spatial ones, and then the second.
Shape channels_last_order(int rank) {
  const Order order = channels_last(rank);
  return {order.begin(), order.end()};
}

/// A 1-D input becomes an image of one row.
TosaValue with_two_axes(Function& f, const TosaValue& x) {
  return x.rank() == 3 ? f.reshape(x, {x.shape[0], x.shape[1], 1, x.shape[2]}) : x;
}
Window with_two_axes(Window window) {
  if (window.size() == 1) window.insert(window.begin(), WindowAxis());
  return window;
}

/// Crops input that no window reaches, and sets the padding to end where the last window does.
TosaValue fitted(Function& f, const TosaValue& x, Window& window) {
  for (WindowAxis& axis : window) {
    const std::int64_t end = axis.position(axis.output - 1, axis.size - 1) + 1;
    axis.after = std::max<std::int64_t>(end - axis.input, 0);
    axis.input = std::min(axis.input, end);
  }
  Shape shape = x.shape;
  std::ranges::copy(per_axis(window, &WindowAxis::input), shape.begin() + 2);
  return f.slice(x, Shape(shape.size(), 0), shape);
}

/// Moves the window's padding into x.
TosaValue padded(Function& f, const TosaValue& x, Window& window) {
  Shape before{0, 0};
  Shape after{0, 0};
  for (WindowAxis& axis : window) {
    before.push_back(std::exchange(axis.before, 0));
    after.push_back(std::exchange(axis.after, 0));
    axis.input += before.back() + after.back();
  }
  return f.pad(x, before, after);
}

std::string geometry_of(const Window& window) {
  Shape padding;
  for (const WindowAxis& axis : window) padding.insert(padding.end(), {axis.before, axis.after});
  return fmt::format("pad = {}, stride = {}", array_of(padding),
                     array_of(per_axis(window, &WindowAxis::stride)));
}

TosaValue result_of(const TosaValue& x, std::int64_t channels, const Window& window) {
  return {windowed_shape(x.shape[0], channels, window), x.dtype, channels_last_order(x.rank())};
}

TosaValue convolve(Function& f, std::string_view op, const TosaValue& x, const Operand& weight,
                   const TosaValue& bias, const Window& window) {
  const Operand zero = f.element(0, x.dtype);
  return f.call(op,
                {f.operand(x, channels_last_order(x.rank())), weight, f.operand(bias), zero, zero},
                result_of(x, bias.shape[0], window),
                fmt::format("{}, dilation = {}, acc_type = f32", geometry_of(window),
                            array_of(per_axis(window, &WindowAxis::dilation))));
}

}  // namespace

bool takes_window(const Call& call) {
  const Window window = window_of(call);
  const bool pools = is_pooling(call);
  const auto fits = [&](const WindowAxis& axis) {
    if (pools && (axis.span() > axis.size || std::max(axis.before, axis.after) >= axis.size))
      return false;
    return axis.span() <= longest_span && axis.stride <= longest_span;
  };
  return is_floating(call.output().dtype()) && window.size() <= (pools ? 2 : 3) &&
         std::ranges::all_of(window, fits);
}

TosaValue write_convolution(Function& f, const Call& call, const Values& x) {
  Window window = with_two_axes(window_of(call));
  TosaValue image = with_two_axes(f, x[0]);
  const auto is_all_padding = [](const WindowAxis& axis) {
    return axis.position(axis.output - 1, axis.size - 1) < 0;
  };
  if (std::ranges::any_of(window, is_all_padding)) image = padded(f, image, window);
  image = fitted(f, image, window);

  const TosaValue weight = with_two_axes(f, x[1]);
  const std::int64_t outputs = weight.shape[0];
  const TosaValue bias = x.size() > 2 ? x[2] : f.broadcast(constant(0, image.dtype), {outputs});
  const auto groups = call.attr<std::int64_t>("groups");
  const Shape& shape = call.output().shape();
  if (groups > 1 && weight.shape[1] == 1 && window.size() == 2) {
    const TosaValue filters =
        f.reshape(weight, {groups, outputs / groups, weight.shape[2], weight.shape[3]});
    const Operand taps_first = f.operand(filters, {2, 3, 0, 1});
    return f.reshape(convolve(f, "depthwise_conv2d", image, taps_first, bias, window), shape);
  }

  Values parts;
  for (std::int64_t group = 0; group < groups; ++group) {
    const auto share = [&](const TosaValue& whole, int axis) {
      Shape starts(whole.rank(), 0);
      Shape sizes = whole.shape;
      starts[axis] = group * (sizes[axis] /= groups);
      return f.slice(whole, starts, sizes);
    };
    const Operand filters = f.operand(share(weight, 0), channels_last_order(weight.rank()));
    parts.push_back(convolve(f, window.size() == 2 ? "conv2d" : "conv3d", share(image, 1), filters,
                             share(bias, 0), window));
  }
  return f.reshape(f.concat(parts, 1), shape);
}

TosaValue write_pooling(Function& f, const Call& call, const Values& x) {
  const bool averages = is_op(call.output(), avg_pool_op);
  Window window = with_two_axes(window_of(call));
  TosaValue image = with_two_axes(f, x[0]);
  // TOSA never counts its own padding.
  if (averages && call.attr<bool>("count_include_pad")) image = padded(f, image, window);
  image = fitted(f, image, window);

  std::vector operands{f.operand(image, channels_last_order(4))};
  if (averages) operands.insert(operands.end(), 2, f.element(0, image.dtype));
  const TosaValue y = f.call(
      averages ? "avg_pool2d" : "max_pool2d", operands, result_of(image, image.shape[1], window),
      fmt::format("kernel = {}, {}{}", array_of(per_axis(window, &WindowAxis::size)),
                  geometry_of(window), averages ? ", acc_type = f32" : ""));
  return f.reshape(y, call.output().shape());
}

}  // namespace plait::tosa
