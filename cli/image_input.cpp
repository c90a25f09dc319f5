// Preprocesses an image for a model. Options come from the flags, then from the model's metadata,
// then from its input shape.
#include <fmt/format.h>

#include <algorithm>

#include "commands.hpp"
#include "inputs.hpp"
#include "plait/creation.hpp"

namespace plait::cli {
namespace {

/// The default for an input with a dynamic size: ImageNet classifiers are trained at this size.
constexpr std::int64_t imagenet_side = 224;

bool is_channel_count(std::int64_t size) { return size == 1 || size == 3; }

template <class T, std::size_t count>
std::string_view name_of(T value, const Names<T, count>& names) {
  return std::ranges::find(names, value, &std::pair<std::string_view, T>::second)->first;
}

/// Fills the unset `flags` from the model's metadata.
ImageArguments completed(ImageArguments flags, const PreprocessOptions& stored) {
  flags.layout = flags.layout.value_or(stored.layout);
  flags.resampling = flags.resampling.value_or(stored.resampling);
  // The stored mean, std and crop apply only to the stored preset.
  if (flags.preset.value_or(stored.preset) != stored.preset) return flags;
  flags.preset = stored.preset;
  if (flags.mean.empty()) flags.mean = stored.mean;
  if (flags.std.empty()) flags.std = stored.std;
  if (!flags.crop_fraction) flags.crop_fraction = stored.crop_fraction;
  return flags;
}

/// The input's height and width. A dynamic side takes the stored size, or else the default.
Shape size_for(Shape size, const Shape& stored, ImagePreset preset) {
  const Shape usual{preset == ImagePreset::none ? unknown_dim : imagenet_side};
  const Shape& fallback = stored.empty() ? usual : stored;
  if (size.front() == unknown_dim) size.front() = fallback.front();
  if (size.back() == unknown_dim) size.back() = fallback.back();
  return size;
}

}  // namespace

ImageRecipe image_recipe(const Model& model, const TensorSpec& spec, const Arguments& arguments,
                         std::string_view advice) {
  const std::optional<PreprocessOptions> stored = model.preprocessing();
  const ImageArguments flags = stored ? completed(arguments.image, *stored) : arguments.image;
  const Shape shape =
      shape_for(spec, arguments).value_or(spec.shape.value_or(Shape(4, unknown_dim)));
  if (shape.size() != 4 || !(is_floating(spec.dtype) || spec.dtype == DType::uint8)) {
    fail("input \"{}\" is {} {}, not a batch of images{}", spec.name, to_string(spec.dtype),
         to_string(shape), advice);
  }
  const bool looks_nhwc = is_channel_count(shape[3]) && !is_channel_count(shape[1]);
  const ImageLayout layout =
      flags.layout.value_or(looks_nhwc ? ImageLayout::nhwc : ImageLayout::nchw);
  const bool nhwc = layout == ImageLayout::nhwc;

  const bool takes_bytes = spec.dtype == DType::uint8;
  const ImagePreset preset =
      flags.preset.value_or(takes_bytes ? ImagePreset::none : ImagePreset::imagenet);
  if (takes_bytes && (preset != ImagePreset::none || !flags.mean.empty() || !flags.std.empty())) {
    fail("input \"{}\" is uint8, so its pixels cannot be normalised", spec.name);
  }
  const Shape size = size_for({shape[nhwc ? 1 : 2], shape[nhwc ? 2 : 3]},
                              stored ? stored->size.values() : Shape(), preset);
  return {.options = {.size = flags.size.empty() ? size : flags.size,
                      .preset = preset,
                      .mean = flags.mean,
                      .std = flags.std,
                      .layout = layout,
                      .crop_fraction = flags.crop_fraction,
                      .resampling = flags.resampling.value_or(Resampling::bilinear)},
          .channels = shape[nhwc ? 3 : 1] == 1 ? 1 : 3};
}

bool ImageRecipe::has_size() const {
  return std::ranges::count(options.size.values(), unknown_dim) == 0;
}

std::string ImageRecipe::as_flags() const {
  std::string flags = "--preprocess " + std::string(name_of(options.preset, preset_names));
  if (has_size()) flags += fmt::format(" --size {}", fmt::join(options.size.values(), "x"));
  flags += fmt::format(" --layout {} --resampling {}", name_of(options.layout, layout_names),
                       name_of(options.resampling, resampling_names));
  if (options.crop_fraction) flags += fmt::format(" --crop-fraction {}", *options.crop_fraction);
  if (!options.mean.empty()) flags += fmt::format(" --mean {}", fmt::join(options.mean, ","));
  if (!options.std.empty()) flags += fmt::format(" --std {}", fmt::join(options.std, ","));
  return flags;
}

void store_preprocessing(Model& model, const Arguments& arguments) {
  if (model.inputs().empty()) fail("the model has no input to prepare images for");
  ImageRecipe recipe = image_recipe(model, model.inputs().front(), arguments);
  if (!recipe.has_size()) recipe.options.size = Shape();
  // A trial run rejects any options that `plait run` would reject later.
  preprocess(zeros({1, 1, recipe.channels}, {.dtype = DType::uint8}), recipe.options);
  model.set_preprocessing(recipe.options);
}

Input read_image_input(const Model& model, const TensorSpec& spec, const std::string& file,
                       const Arguments& arguments) {
  ImageRecipe recipe =
      image_recipe(model, spec, arguments, ": give it a .npy file instead of " + file);
  const Tensor image = load_image(file, {.channels = recipe.channels});
  Shape size = recipe.options.size.values();
  for (int axis = 0; axis < std::ssize(size); ++axis) {
    if (size[axis] == unknown_dim) size[axis] = image.shape(axis);
  }
  recipe.options.size = size;
  return {spec.name, preprocess(image, recipe.options).astype(spec.dtype), file, recipe.as_flags()};
}

}  // namespace plait::cli
