// The ops that lowering.cpp puts in the place of a graph's own. They wait for a replay.
#pragma once

#include "core/graph/op.hpp"
#include "ops/control/control.hpp"

namespace plait {

/// (token, data...; .op, message, act): the token, once the host has acted on the data. It runs if
/// the token is used, and in the order in which that is handed on.
extern const Op effect_op;
using Act = std::function<void(const Tensors& data)>;
Tensor effect(const Tensor& token, const Tensors& data, const std::string& op,
              const std::string& message, Act act);

/// The value, provided that it has the shape of this variable of a graph.
Tensor fitting(const Tensor& value, const Tensor& variable);
extern const Op fitting_op;

/// (arguments..., captures..., ys..., [weights...]; body, arguments): the sequence of the gradients
/// of the body's outputs with respect to its first inputs.
extern const Op derivative_op;
/// `ys` are what `body` gives for `arguments`. `weights` broadcast to them, or are left out.
Tensor derivative(const Closure& body, const Tensors& arguments, const Tensors& ys,
                  const Tensors& weights);

}  // namespace plait
