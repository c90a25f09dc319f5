// The fuser: decides which nodes are computed together, and so which values reach memory.
#pragma once

#include <vector>

#include "compiler/passes/rewrite.hpp"

namespace plait {

/// Fused nodes. Only the last and the `stored` ones are used outside. A group
/// is one of:
///  - a claimed node, followed by its epilogue;
///  - element-wise nodes, gathers and reductions that form one Kernel;
///  - a single view, concat, pad or scatter.
struct Group {
  /// In topological order.
  Tensors nodes;
  bool claimed = false;
  /// The shape over which a Kernel runs, and the axes of it that are reduced.
  Shape extent{};
  std::vector<std::int64_t> reduced{};
  /// Further nodes that its Kernel stores. This makes an optimiser's whole update one pass.
  Tensors stored{};

  [[nodiscard]] const Tensor& root() const { return nodes.back(); }
  [[nodiscard]] bool contains(const Tensor& x) const;
};

/// Groups all ops that are not constant-foldable, in dependency order. Several groups may compute
/// the same element-wise node.
std::vector<Group> fuse(const Dag& graph, FixedNodes& fixed, ClaimedNodes& claimed);

}  // namespace plait
