// From an image to a model's input: cropping, normalising, and the presets that combine them.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "formats/image/pixels.hpp"
#include "plait/creation.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

using Triple = std::array<double, 3>;

struct Preset {
  ImagePreset name;
  bool bgr = false;
  double max_value = 1;
  Triple mean{0, 0, 0};
  Triple std{1, 1, 1};
  double crop_fraction = 0;
};
/// The first is torchvision's; the next two are the modes of Keras's preprocess_input.
constexpr auto presets = std::to_array<Preset>({
    {.name = ImagePreset::imagenet,
     .max_value = 255,
     .mean = {0.485, 0.456, 0.406},
     .std = {0.229, 0.224, 0.225},
     .crop_fraction = 0.875},
    {.name = ImagePreset::caffe, .bgr = true, .mean = {103.939, 116.779, 123.68}},
    {.name = ImagePreset::tf, .max_value = 255, .mean = {0.5, 0.5, 0.5}, .std = {0.5, 0.5, 0.5}},
    {.name = ImagePreset::none},
});

/// Below this, a crop_fraction is surely a mistake, and the scaled image would be enormous.
constexpr double min_crop_fraction = 0.01;

const Preset& preset_of(const PreprocessOptions& options) {
  return *std::ranges::find(presets, options.preset, &Preset::name);
}

/// The values that were given, else the preset's. An image that is not RGB gets their average.
std::vector<double> choose(const std::vector<double>& given, const Triple& preset, bool is_rgb) {
  if (!given.empty()) return given;
  if (is_rgb) return {preset.begin(), preset.end()};
  return {std::accumulate(preset.begin(), preset.end(), 0.0) / 3};
}

Tensor per_channel(std::string_view name, const std::vector<double>& values, const Tensor& image) {
  if (values.size() != 1 && std::ssize(values) != image.shape(2)) {
    fail("{} has {} values, but the image {} has {} channels", name, values.size(),
         to_string(image.shape()), image.shape(2));
  }
  return tensor(values, {std::ssize(values)}, {.dtype = DType::float32, .device = Device()});
}

}  // namespace

Tensor crop_image(const Tensor& image, const Ints& size, const CropImageOptions& options) {
  const Tensor source = as_image("crop_image", image);
  const auto [height, width] = parse_size("crop_image", size);
  const std::int64_t spare_rows = source.shape(0) - height;
  const std::int64_t spare_columns = source.shape(1) - width;
  // Ties round to even, as with the round() in torchvision's center_crop.
  const auto half = [](std::int64_t spare) { return std::llrint(static_cast<double>(spare) / 2); };
  const std::int64_t top = options.top.value_or(half(spare_rows));
  const std::int64_t left = options.left.value_or(half(spare_columns));
  if (top < 0 || top > spare_rows || left < 0 || left > spare_columns) {
    fail("crop_image: a window of {} by {} at row {}, column {} leaves the image {}", height, width,
         top, left, to_string(image.shape()));
  }
  const Tensor window = slice(source, Shape{top, left}, Shape{top + height, left + width});
  return image.ndim() == 2 ? squeeze(window, 2) : window;
}

Tensor normalize_image(const Tensor& image, const NormalizeImageOptions& options) {
  Tensor source = as_image("normalize_image", image);
  if (options.max_value <= UINT8_MAX) source = to_8_bits(source);
  if (options.max_value == 0 || std::ranges::count(options.std, 0.0) > 0) {
    fail("cannot normalise an image with a {} of 0", options.max_value == 0 ? "max_value" : "std");
  }
  const Tensor mean = per_channel("mean", options.mean, source);
  const Tensor deviation = per_channel("std", options.std, source);
  const Tensor scaled = source.astype(DType::float32) / options.max_value;
  return ((scaled - mean) / deviation).reshape(image.shape());
}

Tensor fit_to_size(const Tensor& image, const PreprocessOptions& options) {
  const double crop_fraction = options.crop_fraction.value_or(preset_of(options).crop_fraction);
  if (crop_fraction != 0 && !(crop_fraction >= min_crop_fraction && crop_fraction <= 1)) {
    fail("preprocess: crop_fraction must be 0, or from {} to 1, not {}", min_crop_fraction,
         crop_fraction);
  }
  if (options.size.values().empty()) return image;
  const ImageSize size = parse_size("preprocess", options.size);
  const Shape window{size.height, size.width};
  if (crop_fraction == 0) return resize_image(image, window, {options.resampling});
  const auto enlarge = [&](std::int64_t side) {
    return static_cast<std::int64_t>(static_cast<double>(side) / crop_fraction);
  };
  const ImageSize cover = covering_size(image, {enlarge(size.height), enlarge(size.width)});
  return crop_image(resize_image(image, Shape{cover.height, cover.width}, {options.resampling}),
                    window);
}

Tensor preprocess(const Tensor& image, const PreprocessOptions& options) {
  const Preset& preset = preset_of(options);
  Tensor x = to_8_bits(as_image("preprocess", image));
  if (x.shape(2) != 1 && x.shape(2) != 3 && options.mean.empty()) {
    fail("preprocess: the presets are for images of [height, width, 1 or 3], but this is {}",
         to_string(image.shape()));
  }
  x = fit_to_size(x, options);
  const bool is_rgb = x.shape(2) == 3;
  if (preset.bgr && is_rgb) x = flip(x, 2);
  x = normalize_image(x, {.mean = choose(options.mean, preset.mean, is_rgb),
                          .std = choose(options.std, preset.std, is_rgb),
                          .max_value = preset.max_value});
  if (options.layout == ImageLayout::nchw) x = permute_dims(x, Shape{2, 0, 1});
  return expand_dims(x).contiguous().to(options.device ? *options.device : get_device());
}

}  // namespace plait
