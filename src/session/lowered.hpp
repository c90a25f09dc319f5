// The ops that replace a Graph's own in lowering. They are expanded when the Dag is replayed.
#pragma once

#include "core/graph/op.hpp"
#include "ops/control/control.hpp"

namespace plait {

using HostCallback = std::function<void(const Tensors& data)>;
/// Returns the token, once the host has called `callback` on the data. The effect runs only if the
/// token is used, and effects that chain their tokens run in that order.
Tensor effect(const Tensor& token, const Tensors& data, const std::string& op,
              const std::string& message, HostCallback callback);

/// Returns `value`, after checking that it has the shape of the graph variable.
Tensor check_assigned_shape(const Tensor& value, const Tensor& variable);

/// The sequence of the gradients of the body's outputs `ys` with respect to `arguments`, its first
/// inputs. `weights` broadcast to `ys`, or are empty.
Tensor derivative(const Closure& body, const Tensors& arguments, const Tensors& ys,
                  const Tensors& weights);

}  // namespace plait
