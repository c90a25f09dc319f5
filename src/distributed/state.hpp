// Copying one rank's state to the others.
#pragma once

#include "plait/tensor.hpp"

namespace plait::distributed {

/// Assigns the variables their values on rank `source`. Throws if their number, types or kinds of
/// device differ between the ranks.
void align(const Tensors& variables, int source = 0);
/// Rank 0's map, on the CPU. The argument is ignored on the other ranks.
TensorMap broadcast_map(const TensorMap& tensors);

}  // namespace plait::distributed
