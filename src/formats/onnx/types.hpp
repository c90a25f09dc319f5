// The types that a file declares for its inputs and outputs, and how it stores their elements.
#pragma once

#include <cstdint>
#include <vector>

#include "core/tensor/narrow.hpp"
#include "formats/onnx/file.hpp"
#include "plait/model.hpp"

namespace plait::onnx {

/// Throws for a type that plait lacks.
TensorSpec spec_of(const proto::Value::Type& type);
TensorSpec input_spec(const proto::Value& input);
/// Describes `value`, which `graph` calls `name`.
TensorSpec output_spec(const proto::Graph& graph, const std::string& name, const Tensor& value);

/// The bits of one element in a file. ONNX packs elements of fewer than 8 bits into one stream,
/// from the lowest bit up. plait keeps a byte for each.
inline int stored_bits(DType dtype) {
  return is_narrow(dtype) ? format_of(dtype).bits : bit_width(dtype);
}

/// Repacks a bit stream from fields of `from` bits into `count` fields of `to` bits. Each field of
/// either width has a byte to itself, and the stream is padded with zeros.
inline std::vector<std::byte> regrouped(Bytes fields, unsigned from, unsigned to,
                                        std::size_t count) {
  std::vector<std::byte> result(count);
  unsigned waiting = 0;
  unsigned bits = 0;
  std::size_t next = 0;
  for (std::byte& field : result) {
    for (; bits < to; bits += from) {
      if (next < fields.size())
        waiting |= (std::to_integer<unsigned>(fields[next++]) & ((1U << from) - 1)) << bits;
    }
    field = static_cast<std::byte>(waiting & ((1U << to) - 1));
    waiting >>= to;
    bits -= to;
  }
  return result;
}

}  // namespace plait::onnx
