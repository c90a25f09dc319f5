// Linear quantisation, as ONNX defines it: x ≈ (code - zero_point) · scale.
//
// `scale` and `zero_point` are each one number, or a vector along `axis`. With a `block_size` they
// have the rank of x, and each of their elements applies to that many consecutive elements along
// `axis`.
#pragma once

#include <optional>

#include "plait/tensor.hpp"

namespace plait {

struct QuantizeOptions {
  /// The dtype of the codes. The default is the dtype of `zero_point`, or else uint8.
  std::optional<DType> dtype{};
  int axis = 1;
  std::int64_t block_size = 0;
  /// If false, an 8-bit float overflows to infinity or NaN. Integers always saturate.
  bool saturate = true;
};
/// The codes round(x / scale) + zero_point, with ties rounded to even. It has no gradient.
Tensor quantize(const Tensor& x, const TensorLike& scale,
                const std::optional<TensorLike>& zero_point = {},
                const QuantizeOptions& options = {});

struct DequantizeOptions {
  /// The dtype of the result. The default is the dtype of `scale`, or float32 for a number.
  std::optional<DType> dtype{};
  int axis = 1;
  std::int64_t block_size = 0;
};
/// (codes - zero_point) · scale
Tensor dequantize(const Tensor& codes, const TensorLike& scale,
                  const std::optional<TensorLike>& zero_point = {},
                  const DequantizeOptions& options = {});

}  // namespace plait
