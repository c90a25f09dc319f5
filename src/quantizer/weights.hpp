// Rounding a layer's weights to codes.
#pragma once

#include "quantizer/layers.hpp"

namespace plait::quantizer {

/// Symmetric codes. The tensors are stored variables.
struct Weights {
  Tensor codes;
  Tensor scales;
  int axis = 0;
  std::int64_t block_size = 0;
  /// Relative to the float weights. It is not finite if those are not.
  double error = 0;
  /// All zero. ONNX Runtime needs them spelled out to run a layer with a scale for each channel.
  Tensor zero_points{};

  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] Tensor dequantized() const;
};

/// With a scale for each output channel, or each row of a table. None is below `least_scales`.
Weights in_8_bits(const Layer& layer, const Tensor& least_scales = {});

/// A matmul's weights as int4 or int8, in blocks along its depth, with the scales that fit them
/// best.
Weights in_blocks(const Layer& matmul, DType dtype);

}  // namespace plait::quantizer
