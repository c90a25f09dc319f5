// Reading, writing and preprocessing images. An image is a uint8 or uint16 tensor of [height,
// width, channels], or of [height, width] for grey. These functions run eagerly on the CPU, and are
// not traced.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

#include "plait/tensor.hpp"

namespace plait {

struct DecodeOptions {
  /// 3 for RGB or 1 for grey, whatever the file holds.
  int channels = 3;
};
/// Decodes the bytes of a PNG or JPEG file, and applies its EXIF orientation. Alpha is dropped.
/// 16-bit samples give uint16, except in a colour photograph. A truncated file is an error.
Tensor decode_image(std::span<const std::byte> bytes, const DecodeOptions& options = {});
template <std::ranges::contiguous_range Bytes>
  requires(sizeof(std::ranges::range_value_t<Bytes>) == 1)
Tensor decode_image(const Bytes& bytes, const DecodeOptions& options = {}) {
  return decode_image(std::span<const std::byte>(std::as_bytes(std::span(bytes))), options);
}
/// Reads a file, and decodes it with decode_image().
Tensor load_image(const std::filesystem::path& path, const DecodeOptions& options = {});

/// The bytes of a PNG file. 1 to 4 channels mean grey, grey with alpha, RGB and RGBA.
std::vector<std::byte> encode_png(const Tensor& image);
/// Writes encode_png() to `path`, which must end in .png. Replaces the file atomically.
void save_image(const std::filesystem::path& path, const Tensor& image);

enum class Resampling : std::uint8_t { nearest, bilinear, bicubic, lanczos };

struct ResizeImageOptions {
  Resampling resampling = Resampling::bilinear;
};
/// Resizes to `size`: {height, width}, or the length of the shorter side, which keeps the aspect
/// ratio. Each channel is antialiased separately, and matches Pillow 13's result bit for bit.
Tensor resize_image(const Tensor& image, const Ints& size, const ResizeImageOptions& options = {});

struct CropImageOptions {
  /// The first row. The default centres the window, as torchvision does.
  std::optional<std::int64_t> top{};
  /// The first column, with the same default.
  std::optional<std::int64_t> left{};
};
/// Crops a window of `size`: {height, width}, or the side of a square. The window must lie inside
/// the image.
Tensor crop_image(const Tensor& image, const Ints& size, const CropImageOptions& options = {});

/// Each list has one value for all channels, or one for each.
struct NormalizeImageOptions {
  std::vector<double> mean{0.0};
  std::vector<double> std{1.0};
  /// The sample value that maps to 1. If at most 255, a uint16 image is first reduced to 8 bits.
  double max_value = 255;
};
/// (image / max_value - mean) / std, in float32.
Tensor normalize_image(const Tensor& image, const NormalizeImageOptions& options = {});

/// The input conventions that image models are trained with.
enum class ImagePreset : std::uint8_t {
  /// RGB in [0, 1], standardised by ImageNet's mean and deviation; the central 87.5% is kept.
  imagenet,
  /// BGR in [0, 255], minus ImageNet's mean.
  caffe,
  /// RGB in [0, 1], minus 0.5 and divided by 0.5.
  tf,
  /// RGB in [0, 255].
  none,
};

enum class ImageLayout : std::uint8_t { nchw, nhwc };

struct PreprocessOptions {
  /// {height, width}, or the side of a square. The default keeps the image's size.
  Ints size{};
  ImagePreset preset = ImagePreset::imagenet;
  /// Overrides the preset's mean. It uses the preset's value range and channel order.
  std::vector<double> mean{};
  /// As `mean`, for the standard deviation.
  std::vector<double> std{};
  ImageLayout layout = ImageLayout::nchw;
  /// The image is resized to cover size / crop_fraction, and its centre is cropped. With 0, which
  /// is the default of every preset but imagenet, the whole image is stretched to `size`.
  std::optional<double> crop_fraction{};
  Resampling resampling = Resampling::bilinear;
  /// The device of the result. The default is get_device().
  std::optional<Device> device{};
};
/// Converts an image to a model's input: a float32 batch of one. A uint16 image is reduced to its
/// high bytes, or keeps its values if all are below 256. It is an error if its largest value is
/// from 256 to 4,095.
Tensor preprocess(const Tensor& image, const PreprocessOptions& options = {});

}  // namespace plait
