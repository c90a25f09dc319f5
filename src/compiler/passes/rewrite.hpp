// The building blocks of all graph passes.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "compiler/target.hpp"
#include "core/graph/dag.hpp"

namespace plait {

/// Gives a replacement for `node`, or an undefined tensor for none. `node` is `original`, or a copy
/// of it whose inputs have been rewritten already.
using Rule = std::function<Tensor(const Tensor& node, const Tensor& original)>;

/// Offers each op of the graph to `rule`, in order. What the rule makes inherits the node's origin
/// and gradient mode. Nodes that are left unused are dropped.
Dag rewrite(const Dag& graph, const Rule& rule);
/// The same, visiting the nodes in `order`, which becomes the order in which they run.
Dag rewrite(const Dag& graph, const Tensors& order, const Rule& rule);

/// A new node like `old`, with other edges. No rule of its op runs.
Tensor copy_with(const Node& old, Tensors inputs, Tensors after);

/// How often each node is an input or a root.
NodeMap<int> count_uses(const Dag& graph);

inline const Tensor& input_of(const Tensor& x, std::size_t i) { return x.node().inputs[i]; }

/// Tells which nodes are constant-foldable ("fixed"): their value is the same in every run.
class FixedNodes {
 public:
  /// With `fold_variables`, the variables that `graph` does not assign count as constants.
  FixedNodes(const Dag& graph, bool fold_variables);

  /// Makes one more variable count as assigned. It must come before contains().
  void exclude(const Tensor& variable) { assigned_.insert(&variable.node()); }
  bool contains(const Tensor& x);
  /// The ops behind `roots` that are not constant-foldable, in topological order.
  Tensors ops_to_run(const Tensors& roots);

 private:
  [[nodiscard]] std::optional<bool> known(const Node& node) const;

  bool fold_variables_;
  std::unordered_set<const Node*> assigned_;
  /// Keyed by id, since passes free nodes and addresses are reused.
  std::unordered_map<std::uint64_t, bool> known_;
};

/// Tells which nodes a Target lowers itself. Answers are cached: each may take a library search.
class ClaimedNodes {
 public:
  /// For a Plan that stores float32 as `precision`.
  ClaimedNodes(const Target& target, DType precision) : target_(target), precision_(precision) {}

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] DType precision() const { return precision_; }
  bool contains(const Tensor& x);

 private:
  const Target& target_;
  DType precision_;
  /// Keyed by id, since passes free nodes and addresses are reused.
  std::unordered_map<std::uint64_t, bool> known_;
};

}  // namespace plait
