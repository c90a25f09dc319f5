// What the passes over quantised graphs share.
#pragma once

#include "compiler/passes/rewrite.hpp"

namespace plait {

class Assumptions;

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

/// Whether all of a constant-foldable tensor is zero.
bool is_zero(const Tensor& fixed, Assumptions& assumptions);

/// Codes, with their zero points and scales in shapes that broadcast to them.
struct Quantized {
  Tensor codes;
  Tensor zero;
  Tensor scale{};

  /// The same numbers as int8 or as uint8. For weights, it is a form that can be undone.
  [[nodiscard]] Quantized as(DType dtype, bool are_weights = false) const;
  [[nodiscard]] Quantized transposed() const;
};
/// The 8-bit codes that `x` is the dequantisation of, perhaps through views.
std::optional<Quantized> source_of(const Tensor& x);

inline bool is_8_bit(const Tensor& x) {
  return x.dtype() == DType::int8 || x.dtype() == DType::uint8;
}
inline Tensor real_number(double x) { return scalar_tensor(x, DType::float32); }
/// `x` as float32, or `usual` if it is undefined.
Tensor or_number(const Tensor& x, double usual);

// Each of these gives a replacement for `x`, or an undefined tensor.
/// A call of block_product_op.
Tensor raise_block_layer(const Tensor& x, FixedNodes& fixed, Assumptions& assumptions);
/// A gather from a quantised table, which dequantises only what it picks.
Tensor gather_codes(const Tensor& x, FixedNodes& fixed);
/// For a device that lacks Limits::multiplies_codes: a matmul of codes, whose weights stay codes.
Tensor raise_code_matmul(const Tensor& x, FixedNodes& fixed, Assumptions& assumptions,
                         const Target& target);

}  // namespace plait
