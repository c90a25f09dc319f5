// The passes from graph to graph. Each has a file of its own. All need static shapes.
#pragma once

#include "compiler/lowering/claimed.hpp"
#include "compiler/passes/rewrite.hpp"

namespace plait {

class Assumptions;

/// Turns written-out layer norms, gated activations and attention back into single ops. The result
/// has the same gradients.
Dag raise_patterns(const Dag& graph);

/// Merges equal nodes, and drops those that change nothing. The result is not for differentiating.
Dag simplify(const Dag& graph);

/// Turns what lies between the convolutions of a channels-last model to work on their results as
/// they are. The permutations around them then cancel, and no longer hide what could be folded or
/// fused.
Dag sink_permutes(const Dag& graph);

/// Moves fixed scales that follow a convolution or a matrix product, as batch norm's do, into its
/// weights, and merges the fixed shifts. It leaves those that would take the weights out of the
/// range of their dtype, which for float32 is `precision`.
Dag fold_scales(const Dag& graph, FixedNodes& fixed, Assumptions& assumptions, DType precision);

/// Turns products of one input with several fixed matrices into slices of one wide product.
Dag merge_products(const Dag& graph, FixedNodes& fixed);

/// Computes a batch's mean and variance in one pass over it, after a look at its first samples.
Dag merge_moments(const Dag& graph);

/// Moves each exchange between ranks, with the packing before it, to where its data is ready. The
/// work that was recorded in between then runs while the data travels.
Dag hoist_exchanges(const Dag& graph);

/// (x, weight, bias; those of convolution_op) and (x, weight, [bias]), as linear() takes them.
extern const Op biased_convolution_op, linear_op;
/// Joins convolutions and products with their fixed biases and transposed weights, which is how
/// people and other compilers write them.
Dag join_layers(const Dag& graph);

/// Whether `node` can be part of a Kernel, or needs none.
bool is_primitive(const Node& node);
/// Replaces composites by their definitions, until all that is not fixed is primitive or claimed.
Dag decompose(Dag graph, FixedNodes& fixed, ClaimedNodes& claimed);

}  // namespace plait
