// The fuser: decides which nodes are computed together, and so which values reach memory.
#pragma once

#include <vector>

#include "compiler/lowering/claimed.hpp"
#include "compiler/passes/rewrite.hpp"

namespace plait {

/// Nodes of which others use only the last, and those that are `stored`. It is one of:
///  - a claimed node, followed by its epilogue;
///  - element-wise nodes, gathers and reductions that form one Kernel;
///  - a single view, concat, pad or scatter.
struct Group {
  /// Each after its inputs.
  Tensors nodes;
  bool claimed = false;
  /// The shape over which a Kernel runs, and the axes of it that are reduced.
  Shape extent{};
  std::vector<std::int64_t> reduced{};
  /// Further nodes that its Kernel stores. An optimiser's whole update is so one pass.
  Tensors stored{};

  [[nodiscard]] const Tensor& root() const { return nodes.back(); }
  [[nodiscard]] bool contains(const Tensor& x) const;
};

/// The groups of all ops that are not fixed, each after those that it reads. Several may compute
/// the same element-wise node.
std::vector<Group> fuse(const Dag& graph, FixedNodes& fixed, ClaimedNodes& claimed);

}  // namespace plait
