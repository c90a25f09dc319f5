#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// The inputs of attention_op, or of an op of its gradient. What a call lacks is undefined.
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

/// Whether `x` is one of those ops.
bool is_attention(const Tensor& x);

}  // namespace plait
