// Reading, writing and preparing pictures. An image is a uint8 or uint16 tensor of [height, width,
// channels]; one of [height, width] counts as grey. These functions run at once, on the CPU, and
// are not traced.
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
/// Decodes a PNG or JPEG file's bytes and turns the picture upright as its EXIF tag asks. Alpha is
/// dropped. 16-bit samples give uint16, except in a photograph in colour. A truncated file is an
/// error.
Tensor decode_image(std::span<const std::byte> bytes, const DecodeOptions& options = {});
template <std::ranges::contiguous_range Bytes>
  requires(sizeof(std::ranges::range_value_t<Bytes>) == 1)
Tensor decode_image(const Bytes& bytes, const DecodeOptions& options = {}) {
  return decode_image(std::span<const std::byte>(std::as_bytes(std::span(bytes))), options);
}
Tensor load_image(const std::filesystem::path& path, const DecodeOptions& options = {});

/// 1 to 4 channels stand for grey, grey with alpha, RGB and RGBA.
std::vector<std::byte> encode_png(const Tensor& image);
/// Replaces the file in one step. Its name must end in .png.
void save_image(const std::filesystem::path& path, const Tensor& image);

enum class Resampling : std::uint8_t { nearest, bilinear, bicubic, lanczos };

struct ResizeImageOptions {
  Resampling resampling = Resampling::bilinear;
};
/// `size` is {height, width}, or the length of the shorter side, which keeps the aspect ratio.
/// Each channel is antialiased on its own, and equals Pillow 13's result bit for bit.
Tensor resize_image(const Tensor& image, const Ints& size, const ResizeImageOptions& options = {});

struct CropImageOptions {
  /// The first row and column. The default for each is to centre the window, as torchvision does.
  std::optional<std::int64_t> top{};
  std::optional<std::int64_t> left{};
};
/// `size` is {height, width}, or the side of a square. The window must lie inside the image.
Tensor crop_image(const Tensor& image, const Ints& size, const CropImageOptions& options = {});

/// Each list has one value for all channels, or one for each.
struct NormalizeImageOptions {
  std::vector<double> mean{0.0};
  std::vector<double> std{1.0};
  /// The sample value that counts as 1. Up to 255, a uint16 image is first brought to 8 bits.
  double max_value = 255;
};
/// (image / max_value - mean) / std, in float32.
Tensor normalize_image(const Tensor& image, const NormalizeImageOptions& options = {});

/// The conventions under which image models are trained.
enum class ImagePreset : std::uint8_t {
  /// RGB in [0, 1], standardised by ImageNet's mean and deviation; the central 87.5% is kept.
  imagenet,
  /// BGR in [0, 255], less ImageNet's mean.
  caffe,
  /// RGB in [0, 1], less 0.5 and divided by 0.5.
  tf,
  /// RGB in [0, 255].
  none,
};

enum class ImageLayout : std::uint8_t { nchw, nhwc };

struct PreprocessOptions {
  /// {height, width}, or the side of a square. The default leaves the image as large as it is.
  Ints size{};
  ImagePreset preset = ImagePreset::imagenet;
  /// These replace the preset's, and are in its range and its order of channels.
  std::vector<double> mean{};
  std::vector<double> std{};
  ImageLayout layout = ImageLayout::nchw;
  /// The image is scaled to cover size / crop_fraction, and its centre is cut out. With 0, which
  /// is the default of every preset but imagenet, the whole image is stretched to `size`.
  std::optional<double> crop_fraction{};
  Resampling resampling = Resampling::bilinear;
  /// Where the result goes. The default is get_device().
  std::optional<Device> device{};
};
/// Makes a model's input of an image: a float32 batch of one. A uint16 image gives its high bytes,
/// or its values if all are below 256. It is an error if its largest is from 256 to 4,095.
Tensor preprocess(const Tensor& image, const PreprocessOptions& options = {});

}  // namespace plait
