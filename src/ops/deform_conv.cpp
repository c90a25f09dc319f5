// The deformable convolution of Dai et al. (2017) and Zhu et al. (2019): each tap of each window is
// sampled where its offset puts it, and the samples are multiplied by the weights.
#include <algorithm>

#include "ops/sampling.hpp"
#include "ops/support.hpp"
#include "ops/window.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

/// Whether `whole` is a positive multiple of `part`, or may turn out to be.
bool is_multiple(std::int64_t whole, std::int64_t part) {
  return whole == unknown_dim || part == unknown_dim ||
         (whole > 0 && part > 0 && whole % part == 0);
}

/// `unknown_dim` if either is.
std::int64_t quotient(std::int64_t whole, std::int64_t part) {
  return whole == unknown_dim || part == unknown_dim ? unknown_dim : whole / part;
}

Shape deformed_shape(const Call& call) {
  const Shape& x = call.shape(0);
  const Shape& weight = call.shape(1);
  if (x.size() != 4 || weight.size() != 4 || !is_multiple(x[1], weight[1]) ||
      !is_multiple(weight[0], quotient(x[1], weight[1]))) {
    fail(
        "the input {} and the weight {} must be [batch, channels, height, width] and [outputs, "
        "channels / groups, kernel...]",
        to_string(x), to_string(weight));
  }
  const Window window = window_of(call);
  const Shape& offset = call.shape(2);
  const std::int64_t pairs = element_count({2, weight[2], weight[3]});
  if (offset.size() != 4 || !is_multiple(offset[1], pairs) ||
      !is_multiple(x[1], quotient(offset[1], pairs)) ||
      !std::ranges::equal(offset, windowed_shape(x[0], offset[1], window), sizes_fit)) {
    fail(
        "the offset is {}, but must be {}, or have as many channels for each of several groups of "
        "the input's",
        to_string(offset), to_string(windowed_shape(x[0], pairs, window)));
  }
  const Shape mask = windowed_shape(x[0], quotient(offset[1], 2), window);
  if (call.inputs().size() > 3 && !std::ranges::equal(call.shape(3), mask, sizes_fit))
    fail("the mask is {}, but must be {}", to_string(call.shape(3)), to_string(mask));
  return windowed_shape(x[0], weight[0], window);
}

/// Where each tap of each window lies along one of the two axes, before any offset.
Tensor resting_places(const Window& window, int index, const Tensor& like) {
  const WindowAxis& axis = window[index];
  std::vector<std::int64_t> places;
  for (std::int64_t tap = 0; tap < axis.size; ++tap) {
    for (std::int64_t i = 0; i < axis.output; ++i) places.push_back(axis.position(i, tap));
  }
  const Shape shape =
      index == 0 ? Shape{axis.size, 1, 1, axis.output, 1} : Shape{1, axis.size, 1, 1, axis.output};
  return tensor(places, shape, {like.dtype(), home_of(like)});
}

Tensor convolve_samples(const Call& call) {
  const Tensor x = widened(call.input(0));
  const Tensor weight = widened(call.input(1));
  const Window window = window_of(call);
  const std::int64_t taps = window[0].size * window[1].size;
  const std::int64_t pixels = window[0].output * window[1].output;
  // Each group of channels with offsets of its own becomes a sample of the batch.
  const std::int64_t offset_groups = call.shape(2)[1] / (2 * taps);
  const std::int64_t images = x.shape(0) * offset_groups;
  const Tensor offset = reshape(widened(call.input(2)), {images, window[0].size, window[1].size, 2,
                                                         window[0].output, window[1].output});
  Tensors places;
  for (const int axis : {0, 1}) {
    const Tensor moved =
        slice(offset, axis, axis + 1, {.axes = 3}) + resting_places(window, axis, offset);
    places.push_back(reshape(moved, {images, 1, taps * pixels}));
  }
  Tensor samples =
      sample_at(reshape(x, {images, x.shape(1) / offset_groups, x.shape(2), x.shape(3)}), places);
  if (call.inputs().size() > 3)
    samples = samples * reshape(widened(call.input(3)), places[0].shape());

  const std::int64_t groups = x.shape(1) / weight.shape(1);
  const std::int64_t depth = weight.shape(1) * taps;
  const Tensor y = matmul(reshape(weight, {groups, weight.shape(0) / groups, depth}),
                          reshape(samples, {x.shape(0), groups, depth, pixels}));
  return reshape(astype(y, call.output().dtype()), call.output().shape());
}

/// (x, weight, offset, [mask]; those of ops/window.hpp)
const Op deform_conv_op{
    .name = "deform_conv2d",
    .shape = deformed_shape,
    .decompose = convolve_samples,
};

}  // namespace

Tensor deform_conv2d(const Tensor& x, const Tensor& offset, const Tensor& weight,
                     const Tensor& bias, const DeformConvOptions& options) {
  Tensors inputs{as_real(x), weight, offset};
  if (options.mask.defined()) inputs.push_back(options.mask);
  const Tensor y = apply(deform_conv_op, in_common_dtype(std::move(inputs)),
                         {{"stride", options.stride},
                          {"padding", options.padding},
                          {"dilation", options.dilation},
                          {"auto_pad", AutoPad::none}});
  return add_channel_bias(y, bias);
}

}  // namespace plait
