// Finds the block that a deep model repeats, such as a transformer's layer, in a graph whose shapes
// may be dynamic. A new size then costs one block's compilation, however many layers there are.
#pragma once

#include "core/graph/dag.hpp"
#include "runtime/weight_cache.hpp"

namespace plait {

/// A part of a graph, which runs once for each of its calls.
struct Segment {
  /// The nodes of the whole graph that one call takes and gives.
  struct Call {
    Tensors inputs;
    Tensors outputs;
  };

  /// Made of the nodes of the last call.
  Dag graph;
  std::vector<Call> calls;
  /// Null if there is one call.
  std::shared_ptr<const BlockWeights> weights{};
};

struct Segments {
  /// In the order in which they run.
  std::vector<Segment> parts;
  /// For each output of the graph, the result of a call that has its value.
  Tensors outputs;
};

/// Empty if nothing repeats often enough, or if the graph has effects or assigns variables. The
/// calls of a block compute exactly the same function, except for the variables that they read.
std::optional<Segments> split_at_repeats(const Dag& graph);

}  // namespace plait
