// Mixed precision: which float32 results a Plan may store in 16 bits.
//
// Rounding causes a small relative error, which ordinary data tolerates. An angle, a position or a
// coordinate does not, since what matters there is its distance from the nearest whole number or
// period.
#pragma once

#include <unordered_set>

#include "compiler/passes/rewrite.hpp"

namespace plait {

/// The activations, which may be stored in half precision: the results of heavy ops (matmul,
/// convolution and attention), what follows from them element-wise, and operands of heavy ops that
/// nothing else needs in float32.
///
/// These stay in float32:
///  - sums, and the arithmetic on variables and their gradients;
///  - values that do not depend on any heavy op;
///  - attention masks, and their sums with the scores, unless a mask only hides keys;
///  - values that lead to sin, cos, a rounding, a remainder, an integer or an index, back to the
///    last heavy op;
///  - that heavy op too, and any heavy op on positions, unless an earlier one has already rounded
///    its input.
std::unordered_set<const Node*> find_activations(const Dag& graph, FixedNodes& fixed,
                                                 ClaimedNodes& claimed);

}  // namespace plait
