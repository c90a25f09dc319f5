// The one place where the shape that a file declares is checked against the bytes that it has.
#include "formats/common/elements.hpp"

#include <algorithm>

#include "core/tensor/layout.hpp"
#include "plait/creation.hpp"

namespace plait {

std::size_t packed_size(const Shape& shape, DType dtype) {
  // Sizes of 0 are left out, since the strides of an empty tensor must not overflow either.
  auto bytes = static_cast<std::int64_t>(byte_size(dtype));
  for (const std::int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      fail("its shape is too large for any tensor");
    }
  }
  return byte_size(dtype, element_count(shape));
}

Tensor unpack(Bytes bytes, const Shape& shape, DType dtype, const ReadOptions& options) {
  const std::size_t expected = packed_size(shape, dtype);
  if (bytes.size() != expected) {
    fail("it is {}: {} {} takes {} bytes, but there are {}",
         bytes.size() < expected ? "truncated" : "damaged", to_string(dtype), to_string(shape),
         expected, bytes.size());
  }
  return from_bytes(bytes, shape, dtype, {.device = options.device});
}

std::vector<std::byte> swap_byte_order(Bytes bytes, std::size_t width) {
  std::vector<std::byte> swapped(bytes.begin(), bytes.end());
  for (std::span rest(swapped); rest.size() >= width; rest = rest.subspan(width)) {
    std::ranges::reverse(rest.first(width));
  }
  return swapped;
}

void write_elements(const Tensor& tensor, OutputFile& file) {
  const Tensor host = tensor.detach().to(Device()).contiguous();
  file.write({static_cast<const std::byte*>(host.data()), byte_size(host.dtype(), host.size())});
}

}  // namespace plait
