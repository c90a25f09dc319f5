// Mixed precision: which float32 results a Plan may store in 16 bits.
//
// Rounding costs a value a small share of its size. Data can afford that. An angle, a position or a
// coordinate cannot, since what counts there is its distance from the next whole number or period.
#pragma once

#include <unordered_set>

#include "compiler/lowering/claimed.hpp"
#include "compiler/passes/rewrite.hpp"

namespace plait {

/// Activations: the results of products (matmul, convolution and attention), what follows from
/// those element by element, and operands of products that nothing else needs in full.
///
/// These keep their digits:
///  - sums, and the arithmetic on variables and their gradients;
///  - whatever no product comes before;
///  - the masks of attention, and their sums with its scores, unless they only hide keys;
///  - whatever leads to sin, cos, a rounding, a remainder, an integer or an index, back to the last
///    product;
///  - that product too, and any product of positions, unless an earlier one has rounded its input.
std::unordered_set<const Node*> find_activations(const Dag& graph, FixedNodes& fixed,
                                                 ClaimedNodes& claimed);

}  // namespace plait
