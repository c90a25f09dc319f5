// GGUF's block formats. A block is a run of bytes with the codes of a fixed number of elements, and
// the scales of groups of them.
#pragma once

#include "formats/common/file.hpp"
#include "nn/models/pretrained.hpp"

namespace plait::gguf {

struct BlockFormat;

/// By ggml's number for the type, or by a name such as "q4_0". Null if it is not supported.
const BlockFormat* find_format(std::uint32_t type);
const BlockFormat* find_format(std::string_view name);

/// The bytes that a tensor takes. Throws unless its last axis is whole blocks.
std::size_t stored_size(const BlockFormat& format, const Shape& shape);

/// A matrix of stored_size() bytes, with its codes widened to 4 or 8 bits.
nn::PackedMatrix repack(const BlockFormat& format, Bytes bytes, const Shape& shape);
/// A tensor of stored_size() bytes, in float32.
Tensor decode(const BlockFormat& format, Bytes bytes, const Shape& shape);

}  // namespace plait::gguf
