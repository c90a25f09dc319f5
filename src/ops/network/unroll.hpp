// The loop of a recurrent network, for any kind of cell.
#pragma once

#include <functional>

#include "plait/tensor.hpp"

namespace plait {

/// The next state, from one step's input and the present state. Each tensor is [batch, size], and
/// the first of the state is the step's output.
using RecurrentStep = std::function<Tensors(const Tensor& input, const Tensors& state)>;

struct Unrolled {
  /// [steps, batch, size]
  Tensor outputs;
  Tensors state;
};

/// Calls `step` on each of `inputs`, which are [steps, batch, size], all known. Whatever does not
/// depend on the state should have been done to all of them at once. If `lengths` is defined, a
/// sequence keeps its state, and gives zeros, at the steps from its length on.
Unrolled unroll(const Tensor& inputs, Tensors state, const RecurrentStep& step, bool reverse,
                const Tensor& lengths);

}  // namespace plait
