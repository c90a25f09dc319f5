// Images from and to files. The bytes choose the decoder, since a file's name is often wrong.
#include <array>

#include "core/graph/node.hpp"
#include "formats/image/pixels.hpp"
#include "plait/manipulation.hpp"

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

// EXIF orientation is the one tag that changes what an image shows: cameras store the sensor's
// rows, and note how the device was held. EXIF data is a TIFF header, then directories of 12-byte
// entries.
constexpr std::uint32_t orientation_tag = 0x0112;
constexpr std::size_t directory_pointer_offset = 4;
constexpr std::size_t entry_bytes = 12;
constexpr std::size_t entry_value_offset = 8;

/// The steps that bring each orientation upright, in this order.
struct Turn {
  bool transpose = false;
  bool flip_rows = false;
  bool flip_columns = false;
};
constexpr auto turns = std::to_array<Turn>({
    {},
    {.flip_columns = true},
    {.flip_rows = true, .flip_columns = true},
    {.flip_rows = true},
    {.transpose = true},
    {.transpose = true, .flip_columns = true},
    {.transpose = true, .flip_rows = true, .flip_columns = true},
    {.transpose = true, .flip_rows = true},
});

Tensor turn_upright(const StoredImage& image) {
  const Turn& turn = turns.at(image.orientation - 1);
  Tensor view = image.rgb;
  if (turn.transpose) view = transpose(view, 0, 1);
  if (turn.flip_rows) view = flip(view, 0);
  if (turn.flip_columns) view = flip(view, 1);
  return view.contiguous();
}

}  // namespace

int exif_orientation(Bytes exif) {
  const bool big_endian = as_text(exif).starts_with("MM");
  // Reading past the end gives 0: a broken tag is no reason to refuse the image.
  const auto read = [&](std::size_t offset, std::size_t width) {
    std::uint32_t value = 0;
    if (offset + width > exif.size()) return value;
    for (std::size_t i = 0; i < width; ++i) {
      value = value << 8 |
              std::to_integer<std::uint32_t>(exif[offset + (big_endian ? i : width - 1 - i)]);
    }
    return value;
  };
  const std::size_t directory = read(directory_pointer_offset, 4);
  for (std::size_t index = 0; index < read(directory, 2); ++index) {
    const std::size_t entry = directory + 2 + index * entry_bytes;
    const std::uint32_t value = read(entry + entry_value_offset, 2);
    if (read(entry, 2) == orientation_tag && value >= 1 && value <= turns.size()) {
      return static_cast<int>(value);
    }
  }
  return 1;
}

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
