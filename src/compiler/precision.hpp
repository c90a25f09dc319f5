// Mixed precision: which float32 results a Plan may store in 16 bits.
#pragma once

#include <unordered_set>

#include "compiler/claimed.hpp"
#include "compiler/rewrite.hpp"

namespace plait {

/// Activations: inputs, whatever a claimed op reads or writes, and what follows from those element
/// by element. Sums, and the arithmetic on variables and their gradients, keep their digits.
std::unordered_set<const Node*> find_activations(const Dag& graph, FixedNodes& fixed,
                                                 ClaimedNodes& claimed_nodes);

}  // namespace plait
