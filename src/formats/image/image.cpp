// Images from and to files. The bytes choose the decoder, since a file's name is often wrong.
#include <array>

#include "core/graph/node.hpp"
#include "formats/image/pixels.hpp"

namespace plait {
namespace {

/// The luma of ITU-R BT.601 (0.299, 0.587, 0.114) in the fixed point that Pillow uses.
constexpr int luma_bits = 16;
constexpr std::array luma_weights{19595U, 38470U, 7471U};

template <class Sample>
Tensor to_grey(const Tensor& image) {
  Tensor grey = allocate_image({image.shape(0), image.shape(1)}, 1, image.dtype());
  const auto* sample = pixels_of<Sample>(image);
  for (Sample& luma : std::span(mutable_data<Sample>(grey), grey.size())) {
    std::uint32_t sum = 1U << (luma_bits - 1);
    for (const unsigned weight : luma_weights) sum += weight * *sample++;
    luma = static_cast<Sample>(sum >> luma_bits);
  }
  return grey;
}

}  // namespace

Tensor decode_image(Bytes bytes, const DecodeOptions& options) {
  if (options.channels != 1 && options.channels != 3) {
    fail("an image decodes to 1 or 3 channels, not {}", options.channels);
  }
  if (!is_png(bytes) && !is_jpeg(bytes)) fail_format(bytes, "a PNG or JPEG image");
  Tensor rgb = turn_upright(is_png(bytes) ? decode_png(bytes) : decode_jpeg(bytes));
  if (options.channels == 3) return rgb;
  return with_sample_type(rgb, [&]<class Sample>(Sample) { return to_grey<Sample>(rgb); });
}

Tensor load_image(const std::filesystem::path& path, const DecodeOptions& options) {
  return parse_file(path, [&](Bytes bytes) { return decode_image(bytes, options); });
}

void save_image(const std::filesystem::path& path, const Tensor& image) {
  if (suffix_of(path) != ".png") {
    fail("cannot write {}: images are saved as PNG, so the name must end in .png", path.string());
  }
  replace_file(path, encode_png(image));
}

}  // namespace plait
