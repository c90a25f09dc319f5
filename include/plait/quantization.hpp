// Linear quantisation, as ONNX defines it: x ≈ (code - zero_point) · scale.
//
// `scale` and `zero_point` are one number, or a vector along `axis`. With a `block_size` they have
// the rank of x, and each of their elements serves that many neighbours along `axis`.
#pragma once

#include <optional>

#include "plait/tensor.hpp"

namespace plait {

struct QuantizeOptions {
  /// That of the codes. The default is that of `zero_point`, or else uint8.
  std::optional<DType> dtype{};
  int axis = 1;
  std::int64_t block_size = 0;
  /// If false, an 8-bit float overflows to infinity or NaN. Integers always saturate.
  bool saturate = true;
};
/// Rounds halves to the even code. No gradient passes.
Tensor quantize(const Tensor& x, const TensorLike& scale,
                const std::optional<TensorLike>& zero_point = {},
                const QuantizeOptions& options = {});

struct DequantizeOptions {
  /// That of the result. The default is that of `scale`, or float32 for a number.
  std::optional<DType> dtype{};
  int axis = 1;
  std::int64_t block_size = 0;
};
Tensor dequantize(const Tensor& codes, const TensorLike& scale,
                  const std::optional<TensorLike>& zero_point = {},
                  const DequantizeOptions& options = {});

}  // namespace plait
