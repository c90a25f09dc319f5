// Checking images and their sizes.
#include "formats/image/pixels.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/graph/node.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

/// Above the 200 megapixels of the largest phone cameras. A few bytes of header can claim any
/// size, so something must bound the allocation.
constexpr std::int64_t max_pixels = std::int64_t{1} << 28;
/// Sensors and scanners put their 10 or 12 bits into the low bits of a sample.
constexpr int largest_of_12_bits = 4095;

std::span<const std::uint16_t> samples_of(const Tensor& image) {
  return {pixels_of<std::uint16_t>(image), static_cast<std::size_t>(image.size())};
}

}  // namespace

Tensor as_image(std::string_view function, const Tensor& image) {
  const bool has_samples = image.dtype() == DType::uint8 || image.dtype() == DType::uint16;
  if (!has_samples || image.ndim() < 2 || image.ndim() > 3 || image.size() == 0) {
    fail(
        "{}: an image is uint8 [height, width, channels], or uint16, and not empty, but this is {} "
        "{}",
        function, to_string(image.dtype()), to_string(image.shape()));
  }
  const Tensor host = image.detach().to(Device());
  return (host.ndim() == 2 ? expand_dims(host, 2) : host).contiguous();
}

Tensor allocate_image(ImageSize size, std::int64_t channels, DType dtype) {
  if (size.height > max_pixels / size.width) {
    fail("an image of {} by {} pixels is above the limit of {} pixels", size.height, size.width,
         max_pixels);
  }
  return allocate_tensor({size.height, size.width, channels}, dtype);
}

bool fills_16_bits(const Tensor& image) {
  return std::ranges::max(samples_of(image)) > largest_of_12_bits;
}

Tensor to_8_bits(const Tensor& image) {
  if (image.dtype() == DType::uint8) return image;
  const int largest = std::ranges::max(samples_of(image));
  if (largest > UINT8_MAX && largest <= largest_of_12_bits) {
    fail(
        "the 16-bit samples of the image reach only {} of 65535, so its scale is in doubt: scale "
        "it to uint8 yourself, or give normalize_image() its max_value",
        largest);
  }
  // If all samples fit in a byte they are taken as 8-bit values, as in Pillow.
  const unsigned shift = largest > UINT8_MAX ? 8 : 0;
  Tensor bytes = allocate_tensor(image.shape(), DType::uint8);
  std::ranges::transform(
      samples_of(image), mutable_data<std::uint8_t>(bytes),
      [&](unsigned sample) { return static_cast<std::uint8_t>(sample >> shift); });
  return bytes;
}

ImageSize parse_size(std::string_view function, const Ints& size) {
  const std::vector<std::int64_t>& sides = size.values();
  const auto is_valid = [](std::int64_t side) { return side >= 1 && side <= max_pixels; };
  if (sides.empty() || sides.size() > 2 || !std::ranges::all_of(sides, is_valid)) {
    fail("{}: size must be one or two numbers from 1 to {}, not [{}]", function, max_pixels,
         fmt::join(sides, ", "));
  }
  return {sides.front(), sides.back()};
}

ImageSize covering_size(const Tensor& image, ImageSize target) {
  const std::int64_t height = image.shape(0);
  const std::int64_t width = image.shape(1);
  if (height * target.width >= width * target.height) {
    return {target.width * height / width, target.width};
  }
  return {target.height, target.height * width / height};
}

}  // namespace plait
