// The fuser: decides which nodes are computed together, and so which values reach memory.
#pragma once

#include <functional>
#include <vector>

#include "compiler/rewrite.hpp"
#include "compiler/target.hpp"

namespace plait {

/// Nodes of which only the last is used by others. It is one of:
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
  /// Further nodes that a map stores, since variables are assigned them. An optimiser's whole
  /// update is so one pass.
  Tensors assigned{};

  [[nodiscard]] const Tensor& root() const { return nodes.back(); }
  [[nodiscard]] bool contains(const Tensor& x) const;
};

/// The groups of all ops that are not fixed, each after those that it reads.
std::vector<Group> fuse(const Dag& graph, FixedNodes& fixed, const Limits& limits,
                        const std::function<bool(const Tensor&)>& is_claimed);

}  // namespace plait
