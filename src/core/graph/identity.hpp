// The ops that the core itself needs. None changes a value. Signatures read (inputs; attributes).
#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// The view rule of an op that only passes on its first input.
std::optional<Layout> same_layout(const Call& call, const Layout& layout);

/// (x): another node for the same memory. Recorded under NoGrad, it is detach().
extern const Op identity_op;
/// (x): the same value in new row-major memory.
extern const Op copy_op;
/// (x; dtype): the same bits.
extern const Op bitcast_op;
/// Applies bitcast_op, for a dtype of the same width.
Tensor reinterpret(const Tensor& x, DType dtype);
/// (x; device)
extern const Op transfer_op;

/// (sequence; index). Its gradient is a partial_sequence().
extern const Op element_op;
/// A sparse sequence: `elements` are its inputs, and `positions` its attribute "index". Elements at
/// the same position are summed.
Tensor partial_sequence(Tensors elements, std::vector<std::int64_t> positions);

}  // namespace plait
