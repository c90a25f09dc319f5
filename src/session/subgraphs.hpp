// The subgraphs of branches and loops, and the paths that gradients take.
#pragma once

#include <functional>
#include <unordered_set>

#include "core/graph/dag.hpp"
#include "plait/graph.hpp"

namespace plait {

using NodeTest = std::function<bool(const Node&)>;
using NodeSet = std::unordered_set<const Node*>;
NodeSet set_of(const Tensors& nodes);

/// The nodes between its results and its parameters or captures.
struct Subgraph {
  /// Takes the nodes that the results depend on and that satisfy `is_inside`. Variables,
  /// placeholders, constants and RNG keys are always captured instead.
  Subgraph(Tensors given, Tensors computed, const NodeTest& is_inside);

  Tensors parameters;
  Tensors results;
  Tensors captures;
  Tensors nodes;
  /// The variables that its nodes assign, and whether any of them prints or asserts.
  Tensors assigned;
  bool has_effects = false;
  /// The nesting depth of subgraphs, counting this one.
  int depth = 1;
};

/// The subgraphs of a node of cond_op or while_op. Empty for any other node.
const std::vector<Subgraph>& subgraphs_of(const Tensor& node);

Tensors add_cond(const Tensor& predicate, Subgraph yes, Subgraph no);
/// A parameter for the subgraphs of a loop, whose value is always of this type.
Tensor add_loop_value(const Graph& graph, const Type& type);
/// Both subgraphs have the same parameters.
Tensors add_while(const Tensor& max_iterations, const Tensors& initial, Subgraph condition,
                  Subgraph body);

/// The nodes on the paths from `xs` to `ys` that carry a gradient, ends included, in topological
/// order. No path passes through a node that `is_given`.
Tensors gradient_path(const Tensors& ys, const Tensors& xs, const NodeTest& is_given = {});

}  // namespace plait
