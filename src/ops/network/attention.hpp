#pragma once

#include "core/graph/op.hpp"

namespace plait {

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
};

/// Whether `x` is the result of attention_op or of one of its gradient ops.
bool is_attention(const Tensor& x);

/// The shape of attention's result. Throws if the operands do not fit. No mask is the shape [].
Shape attention_shape(const Shape& query, const Shape& key, const Shape& value, const Shape& mask);

}  // namespace plait
