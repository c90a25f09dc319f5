// PNG, through libpng. Samples are taken as they are stored, with no gamma or colour profile
// applied: that is what models were trained on.
#include <png.h>

#include <array>
#include <cstring>

#include "core/graph/node.hpp"
#include "formats/image/pixels.hpp"
#include "formats/image/trap.hpp"

namespace plait {
namespace {

constexpr std::size_t signature_bytes = 8;

std::vector<png_bytep> rows_of(const Tensor& image) {
  const std::size_t row_bytes = byte_size(image.dtype(), image.shape(1) * image.shape(2));
  std::vector<png_bytep> rows(image.shape(0));
  for (std::size_t y = 0; y < rows.size(); ++y)
    rows[y] = mutable_data<png_byte>(image) + y * row_bytes;
  return rows;
}

/// Warnings are about chunks that do not change the pixels.
void on_warning(png_structp /*png*/, const char* /*message*/) {}

class PngReader {
 public:
  explicit PngReader(Bytes bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  StoredImage read() {
    if (info_ == nullptr) throw std::bad_alloc();
    trap_.run([&] {
      png_set_read_fn(png_, this, on_read);
      png_read_info(png_, info_);
    });
    const ImageSize size{png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    const bool is_deep = png_get_bit_depth(png_, info_) == 16;
    const bool has_colours = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) != 0;
    Tensor rgb = allocate_image(size, 3, is_deep ? DType::uint16 : DType::uint8);
    std::vector<png_bytep> rows = rows_of(rgb);
    trap_.run([&] {
      png_set_expand(png_);
      png_set_swap(png_);
      png_set_strip_alpha(png_);
      png_set_gray_to_rgb(png_);
      png_read_image(png_, rows.data());
      png_read_end(png_, info_);
    });
    // Grey samples are often measurements, such as depths, and keep 16 bits. Colour is usually a
    // photograph.
    if (is_deep && has_colours && fills_16_bits(rgb)) rgb = to_8_bits(rgb);

    png_bytep exif = nullptr;
    png_uint_32 exif_size = 0;
    png_get_eXIf_1(png_, info_, &exif_size, &exif);
    return {rgb, exif_orientation(std::as_bytes(std::span(exif, exif_size)))};
  }

 private:
  static void on_read(png_structp png, png_bytep destination, std::size_t count) {
    auto& self = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (count > self.rest_.size()) self.trap_.jump_out("the PNG image is truncated");
    std::memcpy(destination, self.rest_.data(), count);
    self.rest_ = self.rest_.subspan(count);
  }
  static void on_error(png_structp png, const char* message) {
    auto& self = *static_cast<PngReader*>(png_get_error_ptr(png));
    self.trap_.jump_out("the PNG image is damaged: ", message);
  }

  Bytes rest_;
  Trap trap_;
  png_structp png_;
  png_infop info_;
};

/// libpng's simplified interface would take 16-bit samples for linear light with premultiplied
/// alpha.
class PngWriter {
 public:
  PngWriter()
      : png_(png_create_write_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {}
  ~PngWriter() { png_destroy_write_struct(&png_, &info_); }
  PngWriter(const PngWriter&) = delete;
  PngWriter& operator=(const PngWriter&) = delete;

  std::vector<std::byte> write(const Tensor& image, int colour_type) && {
    if (info_ == nullptr) throw std::bad_alloc();
    std::vector<png_bytep> rows = rows_of(image);
    trap_.run([&] {
      png_set_write_fn(png_, this, on_write, [](png_structp /*png*/) {});
      png_set_IHDR(png_, info_, image.shape(1), image.shape(0), bit_width(image.dtype()),
                   colour_type, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
                   PNG_FILTER_TYPE_DEFAULT);
      png_set_rows(png_, info_, rows.data());
      png_write_png(png_, info_, PNG_TRANSFORM_SWAP_ENDIAN, nullptr);
    });
    return std::move(file_);
  }

 private:
  static void on_write(png_structp png, png_bytep source, std::size_t count) {
    auto& self = *static_cast<PngWriter*>(png_get_io_ptr(png));
    const Bytes bytes = std::as_bytes(std::span(source, count));
    self.file_.insert(self.file_.end(), bytes.begin(), bytes.end());
  }
  static void on_error(png_structp png, const char* message) {
    static_cast<PngWriter*>(png_get_error_ptr(png))->trap_.jump_out("encode_png: ", message);
  }

  std::vector<std::byte> file_;
  Trap trap_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

bool is_png(Bytes bytes) {
  return bytes.size() >= signature_bytes &&
         png_sig_cmp(reinterpret_cast<png_const_bytep>(bytes.data()), 0, signature_bytes) == 0;
}

StoredImage decode_png(Bytes bytes) { return PngReader(bytes).read(); }

std::vector<std::byte> encode_png(const Tensor& image) {
  constexpr std::array colour_types{PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GA, PNG_COLOR_TYPE_RGB,
                                    PNG_COLOR_TYPE_RGBA};
  const Tensor pixels = as_image("encode_png", image);
  if (pixels.shape(2) > std::ssize(colour_types)) {
    fail("encode_png: an image of [height, width, channels] has 1 to 4 channels, but this is {}",
         to_string(image.shape()));
  }
  return PngWriter().write(pixels, colour_types.at(pixels.shape(2) - 1));
}

}  // namespace plait
