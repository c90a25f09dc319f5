// What the passes over quantised graphs share.
#pragma once

#include "compiler/passes/rewrite.hpp"

namespace plait {

/// How one scale and one zero point map uint8 codes to float32.
struct CodeMap {
  double scale;
  double zero;
  bool operator==(const CodeMap&) const = default;
};
/// That of a call of quantize_op or dequantize_op, if it has one that is constant and ordinary.
std::optional<CodeMap> code_map_of(const Tensor& x, DType codes = DType::uint8);

/// int8 codes plus 128 as uint8, or the reverse.
Tensor shifted_codes(const Tensor& codes);

/// Keeps activations in uint8 between layers. Signed codes become unsigned, ops that only move
/// elements work on the codes, and any function of one code becomes a table.
Dag stay_in_codes(const Dag& graph, FixedNodes& fixed);

/// `x` as a call of block_product_op, or an undefined tensor.
Tensor raise_block_layer(const Tensor& x, FixedNodes& fixed);

}  // namespace plait
