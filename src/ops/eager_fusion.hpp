// Functions that are written as several ops, and run eagerly as one, so that their kernels fuse.
// A graph never sees that op: it gets the ops of the definition, and fuses them itself.
#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// It must depend only on the attributes and the types of its call, and draw no random key.
using Definition = Tensor (*)(const Call&);

/// Whether an op on these would run at once, with nothing watching the ops within it.
bool runs_eagerly(const Tensors& inputs);

/// The definition's result, which has the type `result`. The inputs must run eagerly.
Tensor apply_as_one(Definition definition, const Type& result, Tensors inputs,
                    Attributes attributes = {});

/// The result of an element-wise definition. It has the shape of the first input, where the others
/// broadcast to that. Its dtype is `dtype`, or else that of the first input, where all have one
/// floating-point dtype. Other calls run op by op.
Tensor fused_map(Definition definition, Tensors inputs, Attributes attributes = {},
                 std::optional<DType> dtype = {});

/// As an op's `expand` rule, it replaces the call by `Define`.
template <Definition Define>
Tensor fused_expansion(const Call& call) {
  const Node& node = call.output().node();
  if (!runs_eagerly(node.inputs) || call.output().size() == 0) return Define(call);
  return apply_as_one(Define, node.type, node.inputs, node.attributes);
}

/// A node that is never run, for asking an op's rules about other inputs.
Tensor stand_in(const Op* op, const Type& type, Device device, Tensors inputs,
                Attributes attributes);

}  // namespace plait
