// The passes from graph to graph. Each has a file of its own. All need static shapes, except
// that sink_permutes() and fold_scales() only pass over the nodes whose ranks are unknown.
#pragma once

#include "compiler/passes/rewrite.hpp"

namespace plait {

class Assumptions;

/// Turns written-out layer and RMS norms, gated activations and attention back into single ops. The
/// result has the same gradients.
Dag raise_patterns(const Dag& graph);

/// Merges equal nodes, and drops those that change nothing. The result is not for differentiating.
Dag simplify(const Dag& graph);

/// Where an output is some rows of a linear layer's result, computes only those.
Dag narrow_rows(Dag graph);

/// Rewrites the ops between the convolutions of a channels-last model to work on the channels-first
/// results directly. The permutations around them then cancel, and do not block folding or fusion.
Dag sink_permutes(const Dag& graph);

/// Folds constant scales that follow a convolution or a matmul, such as batch norm's, into its
/// weights, and merges the constant shifts. It skips scales that would take the weights out of the
/// range of their storage dtype, which for float32 is `precision`.
Dag fold_scales(const Dag& graph, FixedNodes& fixed, Assumptions& assumptions, DType precision);

/// Runs quantised layers on their codes, as far as the device can, so that their weights stay
/// packed.
Dag raise_integer_layers(const Dag& graph, FixedNodes& fixed, Assumptions& assumptions,
                         const Target& target);

/// Turns matmuls of one input with several constant matrices into slices of one wide matmul.
Dag merge_matmuls(const Dag& graph, FixedNodes& fixed);

/// Computes a batch's mean and variance in one pass, around a pivot taken from its first samples.
Dag merge_moments(const Dag& graph);

/// Moves each collective, with the packing before it, to where its data is ready. The work that was
/// recorded in between then runs while the data travels.
Dag hoist_exchanges(const Dag& graph);

/// (x, weight, bias), with the attributes of convolution_op.
extern const Op biased_convolution_op;
/// Joins convolutions and matmuls with their constant biases and transposed weights, which is how
/// people and other compilers write them.
Dag join_layers(const Dag& graph);

/// Whether `x` is a recurrent layer that the target has no kernel for, and that has so many steps
/// that it should run in_chunks().
bool is_too_long_to_unroll(const Tensor& x, const Target& target);
/// Makes such layers run so. `order` is the graph's topological order. Shapes may be dynamic.
Dag chunk_long_recurrences(const Dag& graph, const Tensors& order, const Target& target);

/// Whether `node` can be part of a Kernel, or needs none.
bool is_primitive(const Node& node);
/// Replaces composites by their definitions, until all are constant-foldable, primitive or claimed.
Dag decompose(Dag graph, FixedNodes& fixed, ClaimedNodes& claimed);

}  // namespace plait
