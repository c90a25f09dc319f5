// JPEG, through libjpeg-turbo with its default, accurate transform and upsampling.
#include <array>
#include <cstdio>
// clang-format off: jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/graph/node.hpp"
#include "formats/image/pixels.hpp"
#include "formats/image/trap.hpp"

namespace plait {
namespace {

using namespace std::string_view_literals;

constexpr int exif_marker = JPEG_APP0 + 1;
constexpr std::string_view exif_prefix = "Exif\0\0"sv;
constexpr unsigned max_marker_bytes = 0xffff;
/// A progressive photo has about ten scans. Each takes only a few bytes, but costs a pass over the
/// whole image.
constexpr int most_scans = 500;

/// Files hold CMYK inverted, as Photoshop first wrote it: 255 is no ink.
void cmyk_to_rgb(std::span<const JSAMPLE> cmyk, JSAMPLE* rgb) {
  for (; !cmyk.empty(); cmyk = cmyk.subspan(4)) {
    for (const JSAMPLE light : cmyk.first(3)) {
      *rgb++ = static_cast<JSAMPLE>((light * cmyk[3] + MAXJSAMPLE / 2) / MAXJSAMPLE);
    }
  }
}

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = &trap_;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  StoredImage read(Bytes bytes) {
    trap_.run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_save_markers(&jpeg_, exif_marker, max_marker_bytes);
      jpeg_read_header(&jpeg_, TRUE);
    });
    const std::int64_t width = jpeg_.image_width;
    StoredImage image{allocate_image({jpeg_.image_height, width}, 3), orientation()};

    const bool is_cmyk = jpeg_.out_color_space == JCS_CMYK;
    if (!is_cmyk) jpeg_.out_color_space = JCS_RGB;
    std::vector<JSAMPLE> cmyk(is_cmyk ? width * 4 : 0);
    auto* rgb = mutable_data<JSAMPLE>(image.rgb);
    trap_.run([&] {
      jpeg_start_decompress(&jpeg_);
      for (; jpeg_.output_scanline < jpeg_.output_height; rgb += width * 3) {
        JSAMPROW row = is_cmyk ? cmyk.data() : rgb;
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (is_cmyk) cmyk_to_rgb(cmyk, rgb);
      }
      jpeg_finish_decompress(&jpeg_);
    });
    return image;
  }

 private:
  [[nodiscard]] int orientation() const {
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const Bytes data = std::as_bytes(std::span(marker->data, marker->data_length));
      if (as_text(data).starts_with(exif_prefix)) {
        return exif_orientation(data.subspan(exif_prefix.size()));
      }
    }
    return 1;
  }

  static void on_error(j_common_ptr jpeg) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    jpeg->err->format_message(jpeg, message.data());
    static_cast<Trap*>(jpeg->client_data)
        ->jump_out("the JPEG image is damaged or of an unsupported kind: ", message.data());
  }

  /// libjpeg only warns when it has to invent pixels, so those warnings become errors. Its other
  /// warnings, such as for stray bytes between segments, are common in photographs that decode
  /// well.
  static void on_message(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF) {
      static_cast<Trap*>(jpeg->client_data)->jump_out("the JPEG image is truncated");
    }
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) {
      on_error(jpeg);
    }
  }

  static void on_progress(j_common_ptr jpeg) {
    if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > most_scans)
      static_cast<Trap*>(jpeg->client_data)->jump_out("the JPEG image has too many scans");
  }

  Trap trap_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct jpeg_{};
};

}  // namespace

bool is_jpeg(Bytes bytes) { return as_text(bytes).starts_with("\xff\xd8\xff"); }

StoredImage decode_jpeg(Bytes bytes) { return JpegReader().read(bytes); }

}  // namespace plait
