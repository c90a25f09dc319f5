// The transposed convolution: the adjoint of the convolution that maps its result to its input.
#include "ops/convolution/window.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

/// The window of that forward convolution.
Window transposed_window(const Call& call) {
  const Shape& x = call.shape(0);
  const std::size_t count = x.size() - 2;
  const Shape sizes = kernel_of_weight(call);
  const Shape strides = window_setting(call, "stride", count, 1);
  const Shape dilations = window_setting(call, "dilation", count, 1);
  const Shape padding = window_setting(call, "padding", 2 * count, 0);
  const Shape extra = window_setting(call, "output_padding", count, 0);
  const auto auto_pad = call.attr<AutoPad>("auto_pad");
  Window window;
  for (std::size_t i = 0; i < count; ++i) {
    WindowAxis axis{unknown_dim,  x[i + 2],   sizes[i],          strides[i],
                    dilations[i], padding[i], padding[count + i]};
    if (axis.output != unknown_dim && axis.size != unknown_dim) {
      const std::int64_t stretched = element_count({axis.output, axis.stride});
      const std::int64_t full = stretched - axis.stride + axis.span() + extra[i];
      axis.input = full - axis.before - axis.after;
      if (auto_pad != AutoPad::none) {
        axis.input = stretched;
        const auto total = std::max<std::int64_t>(full - axis.input, 0);
        axis.before = auto_pad == AutoPad::same_upper ? total / 2 : total - (total / 2);
      }
      if (std::min(axis.input, axis.output) < 1)
        fail("the input {} leaves no output on axis {}", to_string(x), i + 2);
    }
    window.push_back(axis);
  }
  return window;
}

Shape transposed_shape(const Call& call) {
  const Shape& x = call.shape(0);
  const Shape& weight = call.shape(1);
  const auto groups = call.attr<std::int64_t>("groups");
  if (x.size() != weight.size() || x.size() < 3 || !sizes_fit(x[1], weight[0])) {
    fail(
        "the input {} and the weight {} must be [batch, channels, sizes...] and [channels, outputs "
        "/ groups, kernel...]",
        to_string(x), to_string(weight));
  }
  if (groups < 1 || (weight[0] != unknown_dim && weight[0] % groups != 0))
    fail("{} channels cannot be split into {} groups", weight[0], groups);
  const std::int64_t channels = element_count({weight[1], groups});
  return windowed_shape(x[0], channels, transposed_window(call), &WindowAxis::input);
}

const Op conv_transpose_op{
    .name = "conv_transpose",
    .shape = transposed_shape,
    .expand =
        [](const Call& call) {
          return convolution_input_gradient(call.input(0), call.input(1), transposed_window(call),
                                            call.attr<std::int64_t>("groups"));
        },
};

Tensor transposed(int axes, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const ConvTransposeOptions& options) {
  return with_spatial_axes(axes, "conv_transpose", x, [&](const Tensor& batch) {
    return conv_transpose(batch, weight, bias, options);
  });
}

}  // namespace

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const ConvTransposeOptions& options) {
  const Tensor y = apply(conv_transpose_op, in_common_dtype({x, weight}),
                         {{"groups", options.groups},
                          {"stride", options.stride},
                          {"padding", options.padding},
                          {"output_padding", options.output_padding},
                          {"dilation", options.dilation},
                          {"auto_pad", options.auto_pad}});
  return add_channel_bias(y, bias);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed(1, x, weight, bias, options);
}
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed(2, x, weight, bias, options);
}
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  return transposed(3, x, weight, bias, options);
}

}  // namespace plait
