// Preparing a picture for a model. The input's shape and dtype settle what the flags leave open.
#include <fmt/format.h>

#include <algorithm>

#include "commands.hpp"
#include "inputs.hpp"

namespace plait::cli {
namespace {

/// For an input of any size: the one that ImageNet classifiers are trained at.
constexpr std::int64_t imagenet_side = 224;

bool is_channel_count(std::int64_t size) { return size == 1 || size == 3; }

template <class T, std::size_t count>
std::string_view name_of(T value, const Names<T, count>& names) {
  return std::ranges::find(names, value, &std::pair<std::string_view, T>::second)->first;
}

std::string as_flags(const PreprocessOptions& options) {
  std::string flags = fmt::format(
      "--preprocess {} --size {} --layout {} --resampling {}",
      name_of(options.preset, preset_names), fmt::join(options.size.values(), "x"),
      name_of(options.layout, layout_names), name_of(options.resampling, resampling_names));
  if (options.crop_fraction) flags += fmt::format(" --crop-fraction {}", *options.crop_fraction);
  if (!options.mean.empty()) flags += fmt::format(" --mean {}", fmt::join(options.mean, ","));
  if (!options.std.empty()) flags += fmt::format(" --std {}", fmt::join(options.std, ","));
  return flags;
}

}  // namespace

Input read_image_input(const TensorSpec& spec, const std::string& file,
                       const ImageArguments& arguments) {
  const Shape shape = spec.shape.value_or(Shape(4, unknown_dim));
  if (shape.size() != 4 || !(is_floating(spec.dtype) || spec.dtype == DType::uint8)) {
    fail("input \"{}\" is {} {}, not a batch of images: give it a .npy file instead of {}",
         spec.name, to_string(spec.dtype), to_string(shape), file);
  }
  const bool looks_nhwc = is_channel_count(shape[3]) && !is_channel_count(shape[1]);
  const ImageLayout layout =
      arguments.layout.value_or(looks_nhwc ? ImageLayout::nhwc : ImageLayout::nchw);
  const bool nhwc = layout == ImageLayout::nhwc;
  const Tensor image = load_image(file, {.channels = shape[nhwc ? 3 : 1] == 1 ? 1 : 3});

  const bool takes_bytes = spec.dtype == DType::uint8;
  const ImagePreset preset =
      arguments.preset.value_or(takes_bytes ? ImagePreset::none : ImagePreset::imagenet);
  if (takes_bytes &&
      (preset != ImagePreset::none || !arguments.mean.empty() || !arguments.std.empty())) {
    fail("input \"{}\" is uint8, so its pixels cannot be normalised", spec.name);
  }
  const auto side = [&](int axis) {
    const std::int64_t wanted = shape[axis + (nhwc ? 1 : 2)];
    if (wanted != unknown_dim) return wanted;
    return preset == ImagePreset::none ? image.shape(axis) : imagenet_side;
  };
  const PreprocessOptions options{
      .size = arguments.size.empty() ? Shape{side(0), side(1)} : arguments.size,
      .preset = preset,
      .mean = arguments.mean,
      .std = arguments.std,
      .layout = layout,
      .crop_fraction = arguments.crop_fraction,
      .resampling = arguments.resampling.value_or(Resampling::bilinear)};
  return {spec.name, preprocess(image, options).astype(spec.dtype), file, as_flags(options)};
}

}  // namespace plait::cli
