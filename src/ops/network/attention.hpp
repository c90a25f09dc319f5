#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// Which keys each query of attention_op sees, apart from its mask. A query that sees none gives
/// zeros if `zero_masked_rows` is set.
struct KeyBounds {
  /// How many keys are live, from the first on: int64 [batch or 1, 1, 1, 1]. The others, and their
  /// values, may hold anything. The default is all.
  Tensor lengths{};
  /// The position of the first query among the keys, for `window` and the attribute `causal`. If it
  /// is negative, the last query is at the last live key.
  std::int64_t offset = 0;
  /// How many keys a query sees before its own position. Negative means no limit.
  std::int64_t window = -1;
};

/// Calls attention_op with bounds, on inputs that have its four axes. It has no gradient.
Tensor bounded_attention(Tensors inputs, Attributes attributes, const KeyBounds& bounds);

/// The inputs of attention_op, or of one of its gradient ops. Absent inputs are undefined.
struct AttentionInputs {
  explicit AttentionInputs(const Call& call);

  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;
  /// Where it is true, the mask replaces the score. Elsewhere it is added.
  Tensor filled;
  Tensor dy;
  Tensor statistics;
  KeyBounds bounds;
  /// Whether a query that sees no key gives zeros, and not NaN.
  bool zeroes_masked_rows;
};

/// Whether `x` is the result of attention_op or of one of its gradient ops.
bool is_attention(const Tensor& x);

/// A mask of bools or floats as numbers of `dtype` to add to the scores.
Tensor additive_mask(const Tensor& mask, DType dtype);

/// Keys or values, with zeros from the positions `lengths` on.
Tensor zeroed_from(const Tensor& x, const Tensor& lengths);

/// The shape of attention's result. Throws if the operands do not fit. No mask is the shape [].
Shape attention_shape(const Shape& query, const Shape& key, const Shape& value, const Shape& mask);

}  // namespace plait
