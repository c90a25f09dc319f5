#include "formats/keras/layers/families.hpp"

namespace plait::keras {
namespace {

/// The channels of a depthwise kernel of [sizes..., in, multiplier] each make a group.
Tensor convolved(S s, const Tensor& x, const Tensor& kernel, const Tensor& bias, bool depthwise) {
  const Tensor weight = convolution_weight(
      depthwise ? expand_dims(flatten(at_least(3, kernel), -2), -2) : kernel, s.layer.dialect);
  ConvOptions options = convolution_options(s, weight);
  options.groups = depthwise ? kernel.shape(-2) : s["groups"].integer(1);
  return convolution(x, weight, bias, options);
}

/// A layer has its kernel as a weight, and an op as an argument.
Tensor kernel_of(S s, std::string_view name) {
  return s.layer.is_op ? s[name].tensor() : s.weight(name);
}

Tensor convolution_input(S s) { return to_channels_first(s, s.real_input()); }
Tensor finished(S s, const Tensor& y) { return activated(s, from_channels_first(s, y)); }

template <bool depthwise>
Tensor convolution_layer(S s) {
  return finished(s, convolved(s, convolution_input(s), kernel_of(s, "kernel"),
                               s.optional_weight("bias"), depthwise));
}

Tensor separable(S s) {
  const Tensor spread =
      convolved(s, convolution_input(s), kernel_of(s, "depthwise_kernel"), {}, true);
  const Tensor mixing = convolution_weight(kernel_of(s, "pointwise_kernel"), s.layer.dialect);
  return finished(s, convolution(spread, mixing, s.optional_weight("bias")));
}

/// The kernel is [sizes..., out, in]. The settings determine the output size. The full result is
/// cropped to it, split between the ends as the forward convolution would split its padding.
Tensor transposed(S s) {
  const Tensor weight = convolution_weight(kernel_of(s, "kernel"), s.layer.dialect);
  const int axes = weight.ndim() - 2;
  const Integers strides = for_each_axis(s["strides"], axes);
  const Integers dilation = for_each_axis(s["dilation_rate"], axes);
  const bool is_stated = s["output_padding"].given();
  Integers added = for_each_axis(s["output_padding"], axes, 0);
  Integers cut(2 * added.size());
  for (int i = 0; i < axes; ++i) {
    const std::int64_t span = ((weight.shape(i + 2) - 1) * dilation[i]) + 1;
    // How far the result reaches beyond the start of the last window.
    std::int64_t reach = is_stated ? span + added[i] : std::max(span, strides[i]);
    if (s["padding"] == "same") reach = is_stated ? (span % 2) + added[i] : strides[i];
    const std::int64_t surplus = std::max<std::int64_t>(span - reach, 0);
    cut[i] = surplus / 2;
    cut[axes + i] = surplus - cut[i];
    added[i] = reach + surplus - span;
  }
  const ConvTransposeOptions options{
      .stride = strides, .padding = cut, .output_padding = added, .dilation = dilation};
  return finished(s,
                  conv_transpose(convolution_input(s), weight, s.optional_weight("bias"), options));
}

}  // namespace

Tensor convolution_weight(const Tensor& kernel, Dialect dialect) {
  const int spatial = at_least(3, kernel).ndim() - 2;
  const Integers sizes = axes_between(0, spatial);
  Integers order{spatial + 1, spatial};
  order.insert(order.end(), sizes.begin(), sizes.end());
  return permute_dims(dialect.is_theano ? flip(kernel, sizes) : kernel, order);
}

ConvOptions convolution_options(const Site& s, const Tensor& weight) {
  const int axes = weight.ndim() - 2;
  const Integers dilation = for_each_axis(s["dilation_rate"], axes);
  ConvOptions options{.stride = for_each_axis(s["strides"], axes), .dilation = dilation};
  if (s["padding"] == "same") options.auto_pad = AutoPad::same_upper;
  if (s["padding"] == "causal") options.padding = Integers{(weight.shape(2) - 1) * dilation[0], 0};
  return options;
}

Rules convolution_rules() {
  static const std::string common =
      "filters kernel_size strides padding=valid|same|causal data_format dilation_rate activation "
      "use_bias lora_rank lora_alpha";
  static const std::string plain = "kernel; groups " + common;
  static const std::string depthwise = "kernel; depth_multiplier groups=1 " + common;
  static const std::string in_two_steps =
      "depthwise_kernel pointwise_kernel; depth_multiplier groups=1 " + common;
  static const std::string adjoint = "kernel; output_padding groups=1 " + common;
  const auto two_kernels = [](const Layer& layer) {
    return with_bias(layer, {"depthwise_kernel", "pointwise_kernel"});
  };
  return {
      {"Conv1D Conv2D Conv3D Convolution1D Convolution2D Convolution3D",
       plain,
       convolution_layer<false>,
       {kernel_and_bias}},
      {"DepthwiseConv1D DepthwiseConv2D", depthwise, convolution_layer<true>, {kernel_and_bias}},
      {"SeparableConv1D SeparableConv2D", in_two_steps, separable, {two_kernels}},
      {"Conv1DTranspose Conv2DTranspose Conv3DTranspose", adjoint, transposed, {kernel_and_bias}},
      {"ops.Conv", plain, convolution_layer<false>},
      {"ops.DepthwiseConv", depthwise, convolution_layer<true>},
      {"ops.SeparableConv", in_two_steps, separable},
      {"ops.ConvTranspose", adjoint, transposed},
  };
}

}  // namespace plait::keras
