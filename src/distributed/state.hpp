// Handing one rank's state to the others.
#pragma once

#include "plait/tensor.hpp"

namespace plait::distributed {

/// Assigns the variables what they hold on rank `source`. Throws where they are of other kinds.
void align(const Tensors& variables, int source = 0);
/// The map of rank 0, on the CPU. What the other ranks give is ignored.
TensorMap broadcast_map(const TensorMap& tensors);

}  // namespace plait::distributed
