// When a composite op stays whole, and when it is replaced by its definition as it is recorded.
#pragma once

#include <algorithm>

#include "core/graph/dag.hpp"
#include "core/graph/op.hpp"
#include "plait/autograd.hpp"

namespace plait {

/// Whether the call is being recorded into a graph that its own gradient may join. If it stayed
/// whole there, the backward pass would compute its definition a second time.
inline bool is_traced_for_training(const Call& call) {
  const Trace* trace = Trace::current();
  return trace != nullptr && trace->mode() != Trace::Mode::evaluation && !records_a_model() &&
         is_grad_enabled() && std::ranges::any_of(call.inputs(), &Tensor::requires_grad);
}

/// The `expand` rule of a composite that stays whole only in a graph for inference.
inline Tensor decompose_unless_inference(const Call& call) {
  const bool stays = Trace::current() != nullptr && !is_traced_for_training(call);
  return stays ? Tensor() : call.output().node().op->decompose(call);
}

}  // namespace plait
