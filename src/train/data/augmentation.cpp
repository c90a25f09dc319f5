// Random crops, flips and colour jitter. The crop is a loop over bytes, since an op would be
// recompiled for each size of image and of crop.
#include "train/data/augmentation.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/graph/node.hpp"
#include "formats/image/pixels.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

/// A crop's aspect ratio differs from the result's by at most this factor, as in torchvision.
constexpr double most_stretch = 4.0 / 3;

struct Window {
  ImageSize size;
  std::int64_t top = 0;
  std::int64_t left = 0;
};

Window random_window(ImageSize whole, ImageSize result, double least_area, DataRng& rng) {
  const double aspect = static_cast<double>(result.width) / static_cast<double>(result.height) *
                        std::pow(most_stretch, rng.between(-1, 1));
  const double tallest =
      std::min(static_cast<double>(whole.height), static_cast<double>(whole.width) / aspect);
  const double height = tallest * std::sqrt(rng.between(least_area, 1));
  const ImageSize size{std::max(std::llround(height), 1LL),
                       std::max(std::llround(height * aspect), 1LL)};
  return {size, rng.below(whole.height - size.height + 1), rng.below(whole.width - size.width + 1)};
}

Tensor cut(const Tensor& image, const Window& window) {
  const std::int64_t channels = image.shape(2);
  Tensor part = allocate_image(window.size, channels);
  auto* to = mutable_data<std::uint8_t>(part);
  for (std::int64_t y = window.top; y < window.top + window.size.height; ++y) {
    to = std::copy_n(pixels_of(image) + (y * image.shape(1) + window.left) * channels,
                     window.size.width * channels, to);
  }
  return part;
}

bool changes_colours(const Augmentation& most) {
  return most.brightness + most.contrast + most.saturation + most.hue > 0;
}

using Colour = std::array<double, 3>;

/// A grey pixel's one sample is repeated three times.
Colour colour_at(const std::uint8_t* pixel, std::int64_t channels) {
  return {1.0 * pixel[0], 1.0 * pixel[1 % channels], 1.0 * pixel[2 % channels]};
}

/// ITU-R BT.601
double luma(const Colour& colour) {
  return 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2];
}

/// Brightness scales a colour, contrast scales its distance from the image's mean grey, and
/// saturation scales its distance from its own grey. Hue rotates it about the grey axis.
Tensor jitter(const Tensor& image, const Augmentation& most, DataRng& rng) {
  const auto factor = [&](double spread) { return rng.between(1 - spread, 1 + spread); };
  const double brightness = factor(most.brightness);
  const double contrast = factor(most.contrast);
  const double saturation = factor(most.saturation);
  const double angle = 2 * std::numbers::pi * rng.between(-most.hue, most.hue);
  const double cosine = std::cos(angle);
  const double sine = std::sin(angle) * std::numbers::inv_sqrt3;

  const std::int64_t channels = image.shape(2);
  const std::int64_t size = image.size();
  const std::uint8_t* from = pixels_of(image);
  double mean = 0;
  for (std::int64_t i = 0; i < size; i += channels) mean += luma(colour_at(from + i, channels));
  mean /= static_cast<double>(image.shape(0) * image.shape(1));

  Tensor result = allocate_image({image.shape(0), image.shape(1)}, channels);
  auto* to = mutable_data<std::uint8_t>(result);
  for (std::int64_t i = 0; i < size; i += channels) {
    Colour colour = colour_at(from + i, channels);
    const double grey = luma(colour);
    for (double& sample : colour)
      sample = brightness * (mean + contrast * (grey + saturation * (sample - grey) - mean));
    const double axis = (colour[0] + colour[1] + colour[2]) / 3;
    for (std::int64_t c = 0; c < channels; ++c) {
      const double rotated =
          axis + cosine * (colour[c] - axis) + sine * (colour[(c + 2) % 3] - colour[(c + 1) % 3]);
      to[i + c] = static_cast<std::uint8_t>(std::lrint(std::clamp(rotated, 0.0, 255.0)));
    }
  }
  return result;
}

}  // namespace

void check_augmentation(const Augmentation& augmentation) {
  const auto check = [](std::string_view name, double value, double most) {
    if (!(value >= 0 && value <= most))
      fail("augmentation: {} must be from 0 to {}, not {}", name, most, value);
  };
  if (!(augmentation.crop > 0 && augmentation.crop <= 1))
    fail("augmentation: crop must be above 0 and at most 1, not {}", augmentation.crop);
  check("brightness", augmentation.brightness, 1);
  check("contrast", augmentation.contrast, 1);
  check("saturation", augmentation.saturation, 1);
  check("hue", augmentation.hue, 0.5);
}

Tensor preprocess_augmented(const Tensor& image, const Augmentation& augmentation,
                            PreprocessOptions options, DataRng& rng) {
  const ImageSize size = parse_size("preprocess", options.size);
  Tensor x;
  if (augmentation.crop < 1) {
    const Window window =
        random_window({image.shape(0), image.shape(1)}, size, augmentation.crop, rng);
    x = resize_image(cut(image, window), Shape{size.height, size.width}, {options.resampling});
  } else {
    x = fit_to_size(image, options).contiguous();
  }
  // Flip and jitter after resizing, when the image is small.
  if (augmentation.flip && rng.below(2) == 1) x = flip(x, 1).contiguous();
  if (changes_colours(augmentation)) x = jitter(x, augmentation, rng);
  options.size = Ints();
  return preprocess(x, options);
}

}  // namespace plait
