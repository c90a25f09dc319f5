// Memory that users or other libraries can write must not be memory that plait relies on.
#pragma once

#include "core/graph/node.hpp"

namespace plait {

/// Marks memory that a variable, the tape or a Plan needs unchanged.
void rely_on(const Data& data);

/// x, or a copy if its memory is borrowed.
Tensor owned(const Tensor& x);

/// x for a backward pass to read later, in memory that nobody else can write.
Tensor kept_for_tape(const Tensor& x);

}  // namespace plait
