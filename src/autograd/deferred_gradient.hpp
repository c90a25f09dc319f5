// Gradient rules need static shapes. Where data decides a shape under compile(), the gradient of
// each node that it affects is deferred to the stage that knows it.
#pragma once

#include "core/graph/dag.hpp"

namespace plait {

/// A Model's graph holds no deferred gradients, since no exporter could write them.
inline bool can_defer_gradients() { return Trace::current() != nullptr && !records_a_model(); }

/// Whether the shape of y, or that of one of its inputs, is not known yet.
bool is_dynamic(const Tensor& y);

/// The distinct inputs of y. A sequence among them is replaced by the tensors that it is made from.
Tensors tensor_operands(const Tensor& y);

/// The gradients of those `operands` of y that are `needed`, each with the type of its operand.
Tensors deferred_gradients(const Tensor& y, const Tensors& operands,
                           const std::vector<bool>& needed, const Tensor& dy);

}  // namespace plait
