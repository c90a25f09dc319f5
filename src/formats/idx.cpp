// IDX: two zero bytes, a code for the dtype and the rank, then the sizes and the elements, all
// big-endian.
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>

#include "formats/elements.hpp"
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

/// The bytes of the opening, and of each size.
constexpr std::size_t word = 4;

bool is_gzip(Bytes bytes) { return as_text(bytes).starts_with("\x1f\x8b"); }

std::vector<std::byte> gunzip(Bytes bytes) {
  constexpr int gzip_window = MAX_WBITS + 16;
  constexpr std::size_t chunk = 1 << 20;
  z_stream stream{};
  if (inflateInit2(&stream, gzip_window) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> end(&stream, inflateEnd);

  std::vector<std::byte> plain;
  while (true) {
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
      // A gzip file may be several, end to end.
      if (!is_gzip(bytes)) return plain;
      inflateReset(&stream);
    } else if (status == Z_BUF_ERROR) {
      fail("it is truncated: its compressed data ends early");
    } else if (status != Z_OK) {
      fail("it is damaged: {}", stream.msg != nullptr ? stream.msg : zError(status));
    }
  }
}

Tensor parse_idx(Bytes bytes, const ReadOptions& options) {
  const bool opens = bytes.size() >= word && bytes[0] == std::byte{} && bytes[1] == std::byte{};
  const auto* code = opens ? std::ranges::find(codes, bytes[2], &Code::code) : codes.end();
  if (code == codes.end()) fail_format(bytes, "an IDX file");
  Shape shape(std::to_integer<std::size_t>(bytes[3]));
  if (bytes.size() < word * (1 + shape.size())) fail("it is truncated: it ends within its header");
  for (std::int64_t& size : shape) {
    bytes = bytes.subspan(word);
    for (const std::byte digit : bytes.first(word)) size = size * 256 + std::to_integer<int>(digit);
  }
  bytes = bytes.subspan(word);

  const std::size_t width = bit_width(code->dtype) / 8;
  if (width == 1) return unpack(bytes, shape, code->dtype, options);
  std::vector<std::byte> swapped(bytes.begin(), bytes.end());
  for (std::size_t i = 0; i + width <= swapped.size(); i += width) {
    std::ranges::reverse(std::span(swapped).subspan(i, width));
  }
  return unpack(swapped, shape, code->dtype, options);
}

}  // namespace

Tensor load_idx(const std::filesystem::path& path, const ReadOptions& options) {
  // The bytes decide, since browsers unpack a download and keep its name.
  return parse_file(path, [&](Bytes bytes) {
    return is_gzip(bytes) ? parse_idx(gunzip(bytes), options) : parse_idx(bytes, options);
  });
}

}  // namespace plait
