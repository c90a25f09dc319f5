// EXIF orientation, the one tag that changes what an image shows: cameras store the sensor's rows,
// and note how the device was held. EXIF data is a TIFF header, then directories of 12-byte
// entries.
#include <array>

#include "formats/image/pixels.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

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

Tensor turn_upright(const StoredImage& image) {
  const Turn& turn = turns.at(image.orientation - 1);
  Tensor view = image.rgb;
  if (turn.transpose) view = transpose(view, 0, 1);
  if (turn.flip_rows) view = flip(view, 0);
  if (turn.flip_columns) view = flip(view, 1);
  return view.contiguous();
}

}  // namespace plait
