// The gradients of one node's inputs.
#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// By the op's own rule, or else through its definition.
Tensors rule_gradients(const Call& call, const Tensor& dy);

/// The same, but a rule of several light ops runs eagerly as one op for each input, so that its
/// kernels fuse.
Tensors fused_rule_gradients(const Call& call, const Tensor& dy);

/// Undoes the broadcasting, promotion and transfer that `x` went through.
Tensor fitted_to(const Tensor& x, const Tensor& gradient);

}  // namespace plait
