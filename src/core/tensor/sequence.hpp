// Sequences and optionals. A sequence is a node whose inputs are its items. An op that takes one
// expands as soon as the items are known, so no kernel or Plan ever sees a sequence. An optional is
// represented by its content, or by no_value().
#pragma once

#include <functional>

#include "core/graph/op.hpp"
#include "plait/sequence.hpp"

namespace plait {

/// (items...; dtype, absent). The attribute gives even an empty sequence a dtype.
extern const Op sequence_op;
/// (sequence; index, dtype, kind)
extern const Op item_op;

Tensor make_sequence(Tensors items, DType dtype);
Tensor no_value(DType dtype);
/// One of the results of an op that has several. Only the dtype and kind of `type` count.
Tensor item_of(const Tensor& results, std::size_t index, const Type& type);

/// Whether x is a sequence whose items are known, or no_value().
inline bool is_listed(const Tensor& x) { return x.node().op == &sequence_op; }
bool is_absent(const Tensor& x);
/// Whether x is a concrete tensor, or a sequence of concrete values.
bool is_concrete(const Tensor& x);

/// The same structure, with `change` applied to each tensor in it.
Tensor map_tensors(const Tensor& x, const std::function<Tensor(const Tensor&)>& change);
/// The tensors in these values, flattened in the order in which map_tensors() visits them.
Tensors tensors_in(const Tensors& values);

}  // namespace plait
