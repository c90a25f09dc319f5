#include "plait/nn/convolution.hpp"

#include <algorithm>

#include "nn/support.hpp"
#include "ops/convolution/window.hpp"
#include "plait/creation.hpp"
#include "plait/sampling.hpp"

namespace plait::nn {
namespace {

/// The padding of `options`, as amounts for pad().
Shape explicit_pads(const ConvNdOptions& options, const Shape& kernel) {
  const std::size_t axes = kernel.size();
  const Shape& padding = options.padding.values();
  const Shape& dilation = options.dilation.values();
  if ((padding.size() != 1 && padding.size() != axes && padding.size() != 2 * axes) ||
      dilation.empty())
    fail("Conv{}d: padding has {} values, and dilation {}", axes, padding.size(), dilation.size());
  if (options.auto_pad != AutoPad::none && element_count(options.stride.values()) != 1)
    fail("Conv{}d: automatic padding with anything but zeros needs a stride of 1", axes);
  Shape pads;
  for (std::size_t i = axes; i-- > 0;) {
    const std::int64_t total = (kernel[i] - 1) * dilation[i % dilation.size()];
    const std::int64_t before =
        options.auto_pad == AutoPad::same_upper ? total / 2 : total - (total / 2);
    if (options.auto_pad == AutoPad::none) {
      pads.insert(pads.end(), {padding[i % padding.size()], padding[(axes + i) % padding.size()]});
    } else {
      pads.insert(pads.end(), {before, total - before});
    }
  }
  return pads;
}

}  // namespace

Convolution::Convolution(const Form& form, std::optional<std::int64_t> in_channels,
                         std::int64_t out_channels, const Ints& kernel_size)
    : form_(form) {
  const std::string name = this->name();
  check_positive(name, "in_channels", in_channels.value_or(1));
  check_positive(name, "out_channels", out_channels);
  check_positive(name, "groups", form.groups);
  if (out_channels % form.groups != 0)
    fail("{}: {} groups must divide the {} out_channels", name, form.groups, out_channels);
  const Shape& kernel = kernel_size.values();
  if (kernel.size() != 1 && kernel.size() != form.axes)
    fail("{}: kernel_size must have one value, or one for each axis, not {}", name, kernel.size());
  check_positive(name, "kernel_size", std::ranges::min(kernel));

  Shape shape = form.transposed ? Shape{unknown_dim, out_channels / form.groups}
                                : Shape{out_channels, unknown_dim};
  for (int axis = 0; axis < form.axes; ++axis) shape.push_back(kernel[axis % kernel.size()]);
  weight = register_parameter("weight", unsized_variable(shape, true));
  if (form.bias) bias = register_parameter("bias", zeros(out_channels));
  if (in_channels) initialize(*in_channels);
}

std::string Convolution::name() const { return fmt::format("{}{}d", form_.name, form_.axes); }

void Convolution::initialize(std::int64_t in_channels) const {
  if (in_channels % form_.groups != 0)
    fail("{}: {} groups must divide the {} in_channels", name(), form_.groups, in_channels);
  draw_weights(weight, bias, form_.transposed ? in_channels : in_channels / form_.groups);
}

void Convolution::fit(const Tensor& x) const {
  if (is_unsized(weight)) initialize(size_to_infer("Lazy" + name(), x, -1 - form_.axes));
}

void Convolution::check_weights(std::int64_t groups, bool has_bias) const {
  check_unchanged(name(), "groups", form_.groups, groups);
  check_unchanged(name(), "bias", form_.bias, has_bias);
}

Shape Convolution::kernel_size() const {
  if (weight.ndim() != form_.axes + 2)
    fail("{}: its weight cannot be {}", name(), to_string(weight.shape()));
  return {weight.shape().begin() + 2, weight.shape().end()};
}
std::int64_t Convolution::in_channels() const {
  return form_.transposed ? weight.shape(0) : element_count({weight.shape(1), form_.groups});
}
std::int64_t Convolution::out_channels() const {
  return form_.transposed ? weight.shape(1) * form_.groups : weight.shape(0);
}

template <int Axes>
ConvNd<Axes>::ConvNd(std::optional<std::int64_t> in_channels, std::int64_t out_channels,
                     const Ints& kernel_size, const ConvNdOptions& options)
    : Configurable(options, Form{"Conv", Axes, options.groups, options.bias}, in_channels,
                   out_channels, kernel_size) {
  set_options(options);
}

template <int Axes>
void ConvNd<Axes>::accept(ConvNdOptions& options) {
  check_weights(options.groups, options.bias);
  if (options.padding_mode != PadMode::constant) explicit_pads(options, kernel_size());
}

template <int Axes>
Tensor ConvNd<Axes>::forward(const Tensor& x) const {
  return with_spatial_axes(Axes, "conv", x, [this](const Tensor& batch) {
    fit(batch);
    const ConvNdOptions& options = get_options();
    const auto& [stride, padding, dilation, groups, has_bias, mode, auto_pad] = options;
    if (mode == PadMode::constant)
      return convolution(batch, weight, bias, {stride, padding, dilation, groups, auto_pad});
    return convolution(pad(batch, explicit_pads(options, kernel_size()), {.mode = mode}), weight,
                       bias, {stride, 0, dilation, groups});
  });
}

template <int Axes>
ConvTransposeNd<Axes>::ConvTransposeNd(std::optional<std::int64_t> in_channels,
                                       std::int64_t out_channels, const Ints& kernel_size,
                                       const ConvTransposeNdOptions& options)
    : Configurable(options, Form{"ConvTranspose", Axes, options.groups, options.bias, true},
                   in_channels, out_channels, kernel_size) {}

template <int Axes>
void ConvTransposeNd<Axes>::accept(ConvTransposeNdOptions& options) {
  check_weights(options.groups, options.bias);
}

template <int Axes>
Tensor ConvTransposeNd<Axes>::forward(const Tensor& x) const {
  return with_spatial_axes(Axes, "conv_transpose", x, [this](const Tensor& batch) {
    fit(batch);
    const auto& [stride, padding, output_padding, groups, has_bias, dilation] = get_options();
    return conv_transpose(batch, weight, bias, {stride, padding, output_padding, groups, dilation});
  });
}

template class ConvNd<1>;
template class ConvNd<2>;
template class ConvNd<3>;
template class ConvTransposeNd<1>;
template class ConvTransposeNd<2>;
template class ConvTransposeNd<3>;

DeformConv2d::DeformConv2d(std::int64_t in_channels, std::int64_t out_channels,
                           const Ints& kernel_size, const DeformConv2dOptions& options)
    : Configurable(options, Form{"DeformConv", 2, options.groups, options.bias}, in_channels,
                   out_channels, kernel_size) {}

void DeformConv2d::accept(DeformConv2dOptions& options) {
  check_weights(options.groups, options.bias);
}

Tensor DeformConv2d::call(const Tensor& x, const Tensor& offset, const Tensor& mask) const {
  const DeformConv2dOptions& options = get_options();
  return deform_conv2d(x, offset, weight, bias,
                       {options.stride, options.padding, options.dilation, mask});
}

}  // namespace plait::nn
