// IDX: two zero bytes, a code for the dtype and the rank, then the sizes and the elements, all
// big-endian.
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>

#include "core/tensor/layout.hpp"
#include "formats/common/allowance.hpp"
#include "formats/common/elements.hpp"
#include "plait/data.hpp"

namespace plait {
namespace {

struct Code {
  std::byte code;
  DType dtype;
};
constexpr auto codes = std::to_array<Code>({
    {std::byte{0x08}, DType::uint8},
    {std::byte{0x09}, DType::int8},
    {std::byte{0x0b}, DType::int16},
    {std::byte{0x0c}, DType::int32},
    {std::byte{0x0d}, DType::float32},
    {std::byte{0x0e}, DType::float64},
});

/// The size in bytes of the magic number, and of each axis's size.
constexpr std::size_t word = 4;

bool is_gzip(Bytes bytes) { return as_text(bytes).starts_with("\x1f\x8b"); }

/// Stops soon after producing `most` bytes.
std::vector<std::byte> gunzip(Bytes bytes, std::size_t most) {
  constexpr int gzip_window = MAX_WBITS + 16;
  constexpr std::size_t chunk = 1 << 20;
  z_stream stream{};
  if (inflateInit2(&stream, gzip_window) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> end(&stream, inflateEnd);

  std::vector<std::byte> plain;
  while (plain.size() <= most) {
    const std::size_t offered = std::min(bytes.size(), chunk);
    plain.resize(plain.size() + chunk);
    stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(plain.data() + plain.size() - chunk);
    stream.avail_out = chunk;
    const int status = inflate(&stream, Z_NO_FLUSH);
    bytes = bytes.subspan(offered - stream.avail_in);
    plain.resize(plain.size() - stream.avail_out);
    if (status == Z_STREAM_END) {
      // A gzip file may consist of several streams, end to end.
      if (!is_gzip(bytes)) break;
      inflateReset(&stream);
    } else if (status == Z_BUF_ERROR) {
      fail("it is truncated: its compressed data ends early");
    } else if (status != Z_OK) {
      fail("it is damaged: {}", stream.msg != nullptr ? stream.msg : zError(status));
    }
  }
  return plain;
}

struct Header {
  explicit Header(Bytes bytes) {
    const bool opens = bytes.size() >= word && bytes[0] == std::byte{} && bytes[1] == std::byte{};
    const auto* code = opens ? std::ranges::find(codes, bytes[2], &Code::code) : codes.end();
    if (code == codes.end()) fail_format(bytes, "an IDX file");
    dtype = code->dtype;
    shape.resize(std::to_integer<std::size_t>(bytes[3]));
    if (bytes.size() < size()) fail("it is truncated: it ends within its header");
    for (std::int64_t& extent : shape) {
      bytes = bytes.subspan(word);
      for (const std::byte digit : bytes.first(word))
        extent = extent * 256 + std::to_integer<int>(digit);
    }
  }

  [[nodiscard]] std::size_t size() const { return word * (1 + shape.size()); }

  DType dtype;
  Shape shape;
};

Tensor parse_idx(Bytes bytes, const ReadOptions& options) {
  const Header header(bytes);
  bytes = bytes.subspan(header.size());
  const std::size_t width = byte_size(header.dtype);
  if (width == 1) return unpack(bytes, header.shape, header.dtype, options);
  return unpack(swap_byte_order(bytes, width), header.shape, header.dtype, options);
}

Tensor parse_gzip(Bytes bytes, const ReadOptions& options) {
  constexpr std::size_t longest_header = word * 256;
  const Header header(gunzip(bytes, longest_header));
  const std::size_t size = header.size() + packed_size(header.shape, header.dtype);
  Allowance::for_file(bytes.size(), least_tensor_bytes, "unpacked, it").spend(size);
  return parse_idx(gunzip(bytes, size), options);
}

}  // namespace

Tensor load_idx(const std::filesystem::path& path, const ReadOptions& options) {
  // Detect gzip from the bytes, since browsers decompress a download but keep its name.
  return parse_file(path, [&](Bytes bytes) {
    return is_gzip(bytes) ? parse_gzip(bytes, options) : parse_idx(bytes, options);
  });
}

}  // namespace plait
