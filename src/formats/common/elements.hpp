// Converts tensors to and from the packed, little-endian, row-major elements that files store.
#pragma once

#include <bit>

#include "formats/common/file.hpp"
#include "plait/io.hpp"

namespace plait {

static_assert(std::endian::native == std::endian::little, "elements are copied as they lie");

/// The size of the elements in bytes. Throws if it overflows.
std::size_t packed_size(const Shape& shape, DType dtype);
/// A tensor with a copy of `bytes`. Throws, before it allocates, unless they fit the shape exactly.
Tensor unpack(Bytes bytes, const Shape& shape, DType dtype, const ReadOptions& options);
/// Big-endian elements of `width` bytes as little-endian ones.
std::vector<std::byte> swap_byte_order(Bytes bytes, std::size_t width);
void write_elements(const Tensor& tensor, OutputFile& file);

}  // namespace plait
