// The parts of a graph that run only in a branch or in a loop, and those that a gradient passes.
#pragma once

#include <functional>

#include "core/graph/dag.hpp"
#include "plait/graph.hpp"

namespace plait {

using NodeTest = std::function<bool(const Node&)>;

/// The nodes between its results and its parameters or captures.
struct Subgraph {
  /// Its nodes are those that the results depend on and that `is_inside`. Variables, placeholders,
  /// constants and the keys of random numbers never are.
  Subgraph(Tensors given, Tensors computed, const NodeTest& is_inside);

  Tensors parameters;
  Tensors results;
  Tensors captures;
  Tensors nodes;
  /// The variables that its nodes assign, and whether any of them prints or asserts.
  Tensors assigned;
  bool has_effects = false;
  /// How many subgraphs lie within each other here, itself included.
  int depth = 1;
};

/// Those of a node of cond_op or while_op. Any other has none.
const std::vector<Subgraph>& subgraphs_of(const Tensor& node);

Tensors add_cond(const Tensor& predicate, Subgraph yes, Subgraph no);
/// A parameter for the subgraphs of a loop, whose value is always of this type.
Tensor add_loop_value(const Graph& graph, const Type& type);
/// Both subgraphs have the same parameters.
Tensors add_while(const Tensor& most_iterations, const Tensors& initial, Subgraph condition,
                  Subgraph body);

/// The nodes through which a gradient of `ys` reaches any of `xs`, with those, in order. None
/// passes a node that `is_given`.
Tensors gradient_path(const Tensors& ys, const Tensors& xs, const NodeTest& is_given = {});

}  // namespace plait
