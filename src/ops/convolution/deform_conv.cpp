// The deformable convolution of Dai et al. (2017) and Zhu et al. (2019): each tap of each window is
// sampled where its offset puts it, and the samples are multiplied by the weights.
#include <algorithm>

#include "ops/convolution/window.hpp"
#include "ops/resampling/sampling.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

/// Whether `whole` is a positive multiple of `part`, or may turn out to be.
bool is_multiple(std::int64_t whole, std::int64_t part) {
  return whole == unknown_dim || part == unknown_dim ||
         (whole > 0 && part > 0 && whole % part == 0);
}

/// `unknown_dim` if either operand is unknown.
std::int64_t quotient(std::int64_t whole, std::int64_t part) {
  return whole == unknown_dim || part == unknown_dim ? unknown_dim : whole / part;
}

/// `sizes` names the spatial axes, for the error message.
Shape deformed_shape(const Call& call, std::size_t rank, std::string_view sizes) {
  const Shape& x = call.shape(0);
  const Shape& weight = call.shape(1);
  if (x.size() != rank || weight.size() != rank || !is_multiple(x[1], weight[1]) ||
      !is_multiple(weight[0], quotient(x[1], weight[1]))) {
    fail(
        "the input {} and the weight {} must be [batch, channels, {}] and [outputs, channels / "
        "groups, kernel...]",
        to_string(x), to_string(weight), sizes);
  }
  const Window window = window_of(call);
  const Shape& offset = call.shape(2);
  const std::int64_t axes = std::ssize(window);
  const std::int64_t moves =
      element_count({axes, element_count({weight.begin() + 2, weight.end()})});
  if (offset.size() != rank || !is_multiple(offset[1], moves) ||
      !is_multiple(x[1], quotient(offset[1], moves)) ||
      !std::ranges::equal(offset, windowed_shape(x[0], offset[1], window), sizes_fit)) {
    fail(
        "the offset is {}, but must be {}, or have as many channels for each of several groups of "
        "the input's",
        to_string(offset), to_string(windowed_shape(x[0], moves, window)));
  }
  const Shape mask = windowed_shape(x[0], quotient(offset[1], axes), window);
  if (call.inputs().size() > 3 && !std::ranges::equal(call.shape(3), mask, sizes_fit))
    fail("the mask is {}, but must be {}", to_string(call.shape(3)), to_string(mask));
  return windowed_shape(x[0], weight[0], window);
}

/// The position of each tap of each window along one axis, before offsets. The result broadcasts to
/// [sizes of the kernel..., sizes of the output...].
Tensor base_positions(const Window& window, int index, const Tensor& like) {
  const WindowAxis& axis = window[index];
  std::vector<std::int64_t> places;
  places.reserve(table_size({axis.size, axis.output}));
  for (std::int64_t tap = 0; tap < axis.size; ++tap) {
    for (std::int64_t i = 0; i < axis.output; ++i) places.push_back(axis.position(i, tap));
  }
  Shape shape(2 * window.size(), 1);
  shape[index] = axis.size;
  shape[window.size() + index] = axis.output;
  return tensor(places, shape, {like.dtype(), home_of(like)});
}

Tensor convolve_samples(const Call& call) {
  const Tensor x = widened(call.input(0));
  const Tensor weight = widened(call.input(1));
  const Window window = window_of(call);
  const int axes = x.ndim() - 2;
  const Shape kernel(weight.shape().begin() + 2, weight.shape().end());
  const Shape outputs(call.shape(2).begin() + 2, call.shape(2).end());
  const std::int64_t taps = element_count(kernel);
  const std::int64_t pixels = element_count(outputs);
  // Each group of channels with offsets of its own becomes a sample of the batch.
  const std::int64_t offset_groups = call.shape(2)[1] / (axes * taps);
  const std::int64_t images = x.shape(0) * offset_groups;
  const Tensor offset = reshape(widened(call.input(2)), {images, taps, axes, pixels});
  const Shape spread = join_shapes({{images}, kernel, outputs});
  Tensors places;
  for (int axis = 0; axis < axes; ++axis) {
    const Tensor moved = reshape(slice(offset, axis, axis + 1, {.axes = 2}), spread) +
                         base_positions(window, axis, offset);
    places.push_back(reshape(moved, {images, 1, taps * pixels}));
  }
  Shape grouped = x.shape();
  grouped[0] = images;
  grouped[1] /= offset_groups;
  Tensor samples = sample_at(reshape(x, grouped), places);
  if (call.inputs().size() > 3)
    samples = samples * reshape(widened(call.input(3)), places[0].shape());

  const std::int64_t groups = x.shape(1) / weight.shape(1);
  const std::int64_t depth = weight.shape(1) * taps;
  const Tensor y = matmul(reshape(weight, {groups, weight.shape(0) / groups, depth}),
                          reshape(samples, {x.shape(0), groups, depth, pixels}));
  return reshape(astype(y, call.output().dtype()), call.output().shape());
}

/// (x, weight, offset, [mask]; the attributes that window_of() reads)
const Op deform_conv_op{
    .name = "deform_conv",
    .shape =
        [](const Call& call) {
          return deformed_shape(call, std::max(call.input(0).ndim(), 3), "sizes...");
        },
    .decompose = convolve_samples,
};
const Op deform_conv2d_op{
    .name = "deform_conv2d",
    .shape = [](const Call& call) { return deformed_shape(call, 4, "height, width"); },
    .decompose = convolve_samples,
};

Tensor deformed(const Op& op, const Tensor& x, const Tensor& offset, const Tensor& weight,
                const Tensor& bias, const DeformConvOptions& options) {
  Tensors inputs{as_real(x), weight, offset};
  if (options.mask.defined()) inputs.push_back(options.mask);
  const Tensor y = apply(op, in_common_dtype(std::move(inputs)),
                         {{"stride", options.stride},
                          {"padding", options.padding},
                          {"dilation", options.dilation},
                          {"auto_pad", AutoPad::none}});
  return add_channel_bias(y, bias);
}

}  // namespace

Tensor deform_conv(const Tensor& x, const Tensor& offset, const Tensor& weight, const Tensor& bias,
                   const DeformConvOptions& options) {
  return deformed(deform_conv_op, x, offset, weight, bias, options);
}

Tensor deform_conv2d(const Tensor& x, const Tensor& offset, const Tensor& weight,
                     const Tensor& bias, const DeformConvOptions& options) {
  return deformed(deform_conv2d_op, x, offset, weight, bias, options);
}

}  // namespace plait
