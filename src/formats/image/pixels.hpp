// What the image codecs and transforms share.
#pragma once

#include <cstdint>
#include <string_view>

#include "formats/common/file.hpp"
#include "plait/image.hpp"

namespace plait {

struct ImageSize {
  std::int64_t height = 0;
  std::int64_t width = 0;
};

/// `image` as row-major [height, width, channels] on the CPU. Throws, naming `function`, if it is
/// no image of uint8 or uint16.
Tensor as_image(std::string_view function, const Tensor& image);
/// An image that is yet to be filled. Throws if it is larger than any photograph.
Tensor allocate_image(ImageSize size, std::int64_t channels, DType dtype = DType::uint8);
/// Whether a 16-bit image uses the full range, as opposed to holding data of 12 bits or fewer.
bool fills_16_bits(const Tensor& image);
/// Converts an image to uint8. Throws if the scale of its samples is ambiguous.
Tensor to_8_bits(const Tensor& image);
/// Reads {height, width}, or one number for both.
ImageSize parse_size(std::string_view function, const Ints& size);
/// The smallest size with the image's aspect ratio that covers `target`.
ImageSize covering_size(const Tensor& image, ImageSize target);
/// The resizing and cropping of preprocess().
Tensor fit_to_size(const Tensor& image, const PreprocessOptions& options);

template <class Sample = std::uint8_t>
const Sample* pixels_of(const Tensor& image) {
  return static_cast<const Sample*>(image.data());
}

/// Calls `visit` with a zero of the image's sample type.
Tensor with_sample_type(const Tensor& image, const auto& visit) {
  return image.dtype() == DType::uint8 ? visit(std::uint8_t{}) : visit(std::uint16_t{});
}

/// RGB pixels as a file stores them, and the EXIF orientation that says how to turn them.
struct StoredImage {
  Tensor rgb;
  int orientation = 1;
};
bool is_png(Bytes bytes);
StoredImage decode_png(Bytes bytes);
bool is_jpeg(Bytes bytes);
StoredImage decode_jpeg(Bytes bytes);

/// The orientation, 1 to 8, in a block of EXIF data; 1 if it has no valid one.
int exif_orientation(Bytes exif);
Tensor turn_upright(const StoredImage& image);

}  // namespace plait
