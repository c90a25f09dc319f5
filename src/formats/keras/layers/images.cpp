// Resizing and cropping. Keras's back ends differ in places, and then this follows TensorFlow.
#include "formats/keras/layers/families.hpp"
#include "ops/network/layers.hpp"
#include "ops/resampling/resize.hpp"
#include "plait/sampling.hpp"

namespace plait::keras {
namespace {

/// It takes images of [batch, channels, height, width], whose last two sizes are known.
using Transform = std::function<Tensor(const Tensor&)>;

Tensor images_of(S s) {
  const Tensor x = to_channels_first(s, s.real_input());
  if (x.ndim() != 4) fail("it takes a batch of images, not {}", to_string(s.input().shape()));
  return x;
}

/// The input after `transform`, whose results have the height and width of `size`.
Tensor transformed(S s, const Integers& size, const Transform& transform) {
  const Tensor x = images_of(s);
  if (x.shape(2) != unknown_dim && x.shape(3) != unknown_dim)
    return from_channels_first(s, transform(x));
  const Type result{x.dtype(), {x.shape(0), x.shape(1), size[0], size[1]}};
  const auto meaning = [transform](const Tensors& inputs) { return Tensors{transform(inputs[0])}; };
  return from_channels_first(s, defer(s.layer.kind, {x}, {result}, meaning).front());
}

Tensor resized(Tensor x, const Integers& size, const KerasValue& method, bool antialias) {
  if (method == "nearest")
    return interpolate(x, {.size = size, .mode = Interpolation::nearest_exact});
  if (method != "bicubic")
    return interpolate(x, {.size = size, .mode = Interpolation::bilinear, .antialias = antialias});
  for (const int index : {3, 2}) {
    const auto input = static_cast<double>(x.shape(index));
    const auto output = static_cast<double>(size[index - 2]);
    if (input < 1 || output < 1 || output > longest_axis)
      fail("cannot resize {} to {}", to_string(x.shape()), to_string(size));
    const ResizedAxis axis{index, input, output, output / input};
    x = filtered(x, axis, places_of(axis, half_pixel),
                 {.cubic = true, .sharpness = -0.5, .inside_only = true, .antialias = antialias});
  }
  return x;
}

Tensor centre_of(const Tensor& x, std::int64_t height, std::int64_t width) {
  const Integers start{(x.shape(2) - height) / 2, (x.shape(3) - width) / 2};
  return slice(x, start, Integers{start[0] + height, start[1] + width}, {.axes = {2, 3}});
}

/// The height that has the proportions of `size` at the width of x, and the width at its height.
std::pair<std::int64_t, std::int64_t> in_proportion(const Tensor& x, const Integers& size) {
  if (size[0] < 1 || size[1] < 1) fail("{} cannot be the size of an image", to_string(size));
  return {element_count({x.shape(3), size[0]}) / size[1],
          element_count({x.shape(2), size[1]}) / size[0]};
}

Tensor cropped_in_proportion(const Tensor& x, const Integers& size) {
  const auto [height, width] = in_proportion(x, size);
  return centre_of(x, std::min(std::max<std::int64_t>(height, 1), x.shape(2)),
                   std::min(std::max<std::int64_t>(width, 1), x.shape(3)));
}

Tensor padded_in_proportion(const Tensor& x, const Integers& size, double fill) {
  const auto [height, width] = in_proportion(x, size);
  const std::int64_t above = std::max<std::int64_t>(height - x.shape(2), 0) / 2;
  const std::int64_t left = std::max<std::int64_t>(width - x.shape(3), 0) / 2;
  return pad(x, {left, left, above, above}, {.value = fill});
}

Integers size_of(S s) {
  return s["size"].given() ? for_each_axis(s["size"], 2)
                           : Integers{s["height"].integer(), s["width"].integer()};
}

Tensor resizing(S s) {
  const Integers size = size_of(s);
  const bool crops = s["crop_to_aspect_ratio"].flag(false);
  const bool pads = s["pad_to_aspect_ratio"].flag(false);
  const Transform transform = [=, method = s["interpolation"], fill = s["fill_value"].real(0),
                               antialias = s["antialias"].flag(false)](Tensor x) {
    if (crops) x = cropped_in_proportion(x, size);
    if (pads) x = padded_in_proportion(x, size, fill);
    return resized(x, size, method, antialias);
  };
  if (crops || pads || s["interpolation"] == "bicubic") return transformed(s, size, transform);
  return from_channels_first(s, transform(images_of(s)));
}

Tensor up_sampled(S s) {
  const Integers factors = for_each_axis(s["size"], 2);
  const KerasValue method = s["interpolation"];
  if (method == "bicubic") {
    return transformed(s, {unknown_dim, unknown_dim}, [=](const Tensor& x) {
      const Integers size{element_count({x.shape(2), factors[0]}),
                          element_count({x.shape(3), factors[1]})};
      return resized(x, size, method, false);
    });
  }
  const InterpolateOptions options{
      .scale_factor = {factors.begin(), factors.end()},
      .mode = method == "bilinear" ? Interpolation::bilinear : Interpolation::nearest_exact};
  return from_channels_first(s, interpolate(images_of(s), options));
}

/// An image that is too small is enlarged.
Tensor centre_crop(S s) {
  const Integers size = size_of(s);
  return transformed(s, size, [size](const Tensor& x) {
    if (x.shape(2) >= size[0] && x.shape(3) >= size[1]) return centre_of(x, size[0], size[1]);
    return resized(cropped_in_proportion(x, size), size, {}, false);
  });
}

/// Both take the channels as [row in the block, column in the block, channel].
Tensor depth_to_space(S s) {
  const std::int64_t block = s["block_size"].integer();
  const Tensor x = unflatten(to_channels_first(s, s.input()), 1, {block, block, -1});
  return from_channels_first(s, flatten(flatten(permute_dims(x, {0, 3, 4, 1, 5, 2}), 4), 2, 3));
}

Tensor space_to_depth(S s) {
  const Shape blocks{-1, s["block_size"].integer()};
  const Tensor x = unflatten(unflatten(to_channels_first(s, s.input()), 3, blocks), 2, blocks);
  return from_channels_first(s, flatten(permute_dims(x, {0, 3, 5, 1, 2, 4}), 1, 3));
}

}  // namespace

Rules image_rules() {
  return {
      {"Resizing ops.Resize tf.resize",
       "size; height width interpolation/method=bilinear|nearest|bicubic antialias "
       "crop_to_aspect_ratio pad_to_aspect_ratio fill_mode=constant fill_value data_format",
       resizing},
      {"UpSampling2D", "size data_format interpolation=nearest|bilinear|bicubic", up_sampled},
      {"CenterCrop", "height width data_format", centre_crop},
      {"ops.DepthToSpace tf.depth_to_space", "block_size; data_format", depth_to_space},
      {"ops.SpaceToDepth tf.space_to_depth", "block_size; data_format", space_to_depth},
  };
}

}  // namespace plait::keras
