// The layers that augment images in training. Each image gets its own random parameters.
#include <cmath>
#include <numbers>

#include "formats/keras/layers/families.hpp"
#include "plait/random.hpp"
#include "plait/sampling.hpp"

namespace plait::keras {
namespace {

/// It takes the layer's settings, and images of [batch, channels, height, width].
using Augment = Tensor (*)(const KerasValue& settings, const Tensor& x);

template <Augment augment>
Tensor augmented(const Site& s) {
  const auto meaning = [settings = s.layer.config, axis = channel_axis(s)](const Tensors& inputs) {
    const Tensor x = moved(inputs[0], axis, 1);
    if (x.ndim() != 4) fail("it takes a batch of images, not {}", to_string(inputs[0].shape()));
    return Tensors{moved(augment(settings, x), 1, axis)};
  };
  return by_mode(s, {s.real_input()}, meaning);
}

/// A uniform sample of [batch, 1, 1, 1] from the range `factor`. One number f means [-f, f].
Tensor drawn(const KerasValue& factor, const Tensor& x) {
  const KerasValue::List ends = factor.leaves();
  const double high = ends.empty() ? 0 : ends.back().real();
  return uniform({x.shape(0), 1, 1, 1}, ends.size() == 2 ? ends[0].real() : -high, high,
                 {.dtype = x.dtype()});
}

Tensor flipped(const KerasValue& settings, const Tensor& given) {
  Tensor x = given;
  for (const auto& [direction, axis] : {std::pair("horizontal", 3), {"vertical", 2}}) {
    if (settings["mode"].text().find(direction) != std::string::npos)
      x = where(rand({x.shape(0), 1, 1, 1}) < 0.5, flip(x, axis), x);
  }
  return x;
}

std::pair<double, double> value_range(const KerasValue& settings) {
  const KerasValue range = settings["value_range"];
  return range.given() ? std::pair(range.at(0).real(), range.at(1).real()) : std::pair(0., 255.);
}

Tensor brightened(const KerasValue& settings, const Tensor& x) {
  const auto [lowest, highest] = value_range(settings);
  return clip(x + drawn(settings["factor"], x) * (highest - lowest), lowest, highest);
}

/// The factor is how far below and above 1 the gain may lie.
Tensor with_contrast(const KerasValue& settings, const Tensor& x) {
  const KerasValue::List ends = settings["factor"].leaves();
  if (ends.empty()) fail("\"factor\" is empty");
  const Tensor gain = uniform({x.shape(0), 1, 1, 1}, 1 - std::abs(ends.front().real()),
                              1 + ends.back().real(), {.dtype = x.dtype()});
  const Tensor centre = mean(x, {2, 3}, keepdims);
  const auto [lowest, highest] = value_range(settings);
  return clip((x - centre) * gain + centre, lowest, highest);
}

/// The horizontal and the vertical offset of each pixel from the centre of its image.
std::pair<Tensor, Tensor> pixel_offsets(const Tensor& x) {
  const auto along_axis = [&](int axis) {
    return astype(positions_along(x, axis), x.dtype()) - static_cast<double>(x.shape(axis) - 1) / 2;
  };
  return {along_axis(3), along_axis(2)};
}

/// Samples each pixel at the given offsets from the centre of the image.
Tensor warped(const KerasValue& settings, const Tensor& x, const Tensor& across,
              const Tensor& down) {
  const KerasValue mode = settings["fill_mode"];
  const auto coordinate = [&](const Tensor& place, int axis) {
    const Tensor scaled = place * (2 / static_cast<double>(x.shape(axis)));
    return broadcast_to(mode == "wrap" ? remainder(scaled + 1, 2) - 1 : scaled,
                        {x.shape(0), 1, x.shape(2), x.shape(3)});
  };
  const Tensor grid = squeeze(stack({coordinate(across, 3), coordinate(down, 2)}, -1), 1);
  GridSampleOptions options{.padding_mode = GridPadding::border};
  if (settings["interpolation"] == "nearest") options.mode = GridSampling::nearest;
  if (mode == "reflect") options.padding_mode = GridPadding::reflection;
  if (mode != "constant") return grid_sample(x, grid, options);
  options.padding_mode = GridPadding::zeros;
  const double fill = settings["fill_value"].real(0);
  return grid_sample(x - fill, grid, options) + fill;
}

Tensor rotated(const KerasValue& settings, const Tensor& x) {
  const Tensor angle = drawn(settings["factor"], x) * (2 * std::numbers::pi);
  const auto [across, down] = pixel_offsets(x);
  return warped(settings, x, cos(angle) * across - sin(angle) * down,
                sin(angle) * across + cos(angle) * down);
}

Tensor zoomed(const KerasValue& settings, const Tensor& x) {
  const Tensor taller = 1 + drawn(settings["height_factor"], x);
  const Tensor wider =
      settings["width_factor"].given() ? 1 + drawn(settings["width_factor"], x) : taller;
  const auto [across, down] = pixel_offsets(x);
  return warped(settings, x, across * wider, down * taller);
}

Tensor translated(const KerasValue& settings, const Tensor& x) {
  const auto [across, down] = pixel_offsets(x);
  return warped(settings, x, across - drawn(settings["width_factor"], x) * x.shape(3),
                down - drawn(settings["height_factor"], x) * x.shape(2));
}

Tensor only_in_evaluation(const Site& s) {
  s.refuse_training(
      fmt::format("the augmentation {} (to leave it out, register a rule that gives its inputs)",
                  s.layer.kind));
  return s.real_input();
}

}  // namespace

Rules augmentation_rules() {
  static const std::string warp =
      "factor height_factor width_factor fill_mode=constant|reflect|wrap|nearest fill_value "
      "interpolation=nearest|bilinear data_format";
  constexpr Traits traits{.default_training = true};
  return {
      {"RandomFlip", "mode data_format", augmented<flipped>, traits},
      {"RandomBrightness", "factor value_range data_format", augmented<brightened>, traits},
      {"RandomContrast", "factor value_range data_format", augmented<with_contrast>, traits},
      {"RandomRotation", warp, augmented<rotated>, traits},
      {"RandomZoom", warp, augmented<zoomed>, traits},
      {"RandomTranslation", warp, augmented<translated>, traits},
      {"AugMix CutMix MixUp RandAugment RandomColorDegeneration RandomColorJitter "
       "RandomElasticTransform RandomErasing RandomGaussianBlur RandomGrayscale RandomHue "
       "RandomInvert RandomPerspective RandomPosterization RandomSaturation RandomSharpness "
       "RandomShear",
       "...", only_in_evaluation, traits},
  };
}

}  // namespace plait::keras
