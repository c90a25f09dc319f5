// PNG, through libpng. Samples are taken as they are stored, with no gamma or colour profile
// applied: that is what models were trained on.
#include <png.h>

#include <array>
#include <cstring>

#include "core/node.hpp"
#include "formats/image/pixels.hpp"
#include "formats/image/trap.hpp"

namespace plait {
namespace {

constexpr std::size_t signature_bytes = 8;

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
    const Tensor rgb = allocate_image(size, 3);
    std::vector<png_bytep> rows(size.height);
    for (std::int64_t y = 0; y < size.height; ++y) {
      rows[y] = mutable_data<png_byte>(rgb) + y * size.width * 3;
    }
    trap_.run([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_strip_alpha(png_);
      png_set_gray_to_rgb(png_);
      png_read_image(png_, rows.data());
      png_read_end(png_, info_);
    });

    png_bytep exif = nullptr;
    png_uint_32 exif_size = 0;
    png_get_eXIf_1(png_, info_, &exif_size, &exif);
    return {rgb, exif_orientation(std::as_bytes(std::span(exif, exif_size)))};
  }

 private:
  static void on_read(png_structp png, png_bytep destination, std::size_t count) {
    auto& self = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (count > self.rest_.size()) self.trap_.spring("the PNG image is truncated");
    std::memcpy(destination, self.rest_.data(), count);
    self.rest_ = self.rest_.subspan(count);
  }
  static void on_error(png_structp png, const char* message) {
    auto& self = *static_cast<PngReader*>(png_get_error_ptr(png));
    self.trap_.spring("the PNG image is damaged: ", message);
  }
  /// Warnings are about chunks that do not change the pixels.
  static void on_warning(png_structp /*png*/, const char* /*message*/) {}

  Bytes rest_;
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
  constexpr auto formats =
      std::to_array<png_uint_32>({PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA});
  const Tensor pixels = as_image("encode_png", image);
  if (pixels.shape(2) > std::ssize(formats)) {
    fail("encode_png: an image of [height, width, channels] has 1 to 4 channels, but this is {}",
         to_string(image.shape()));
  }
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.height = static_cast<png_uint_32>(pixels.shape(0));
  png.width = static_cast<png_uint_32>(pixels.shape(1));
  png.format = formats.at(pixels.shape(2) - 1);

  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::vector<std::byte> file(size);
  if (png_image_write_to_memory(&png, file.data(), &size, 0, pixels.data(), 0, nullptr) == 0) {
    fail("encode_png: {}", png.message);
  }
  file.resize(size);
  return file;
}

}  // namespace plait
