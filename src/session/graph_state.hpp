// What the handles of a Graph share: its nodes, their names and its collections.
#pragma once

#include <mutex>
#include <unordered_map>

#include "core/graph/dag.hpp"
#include "core/graph/op.hpp"
#include "core/support/names.hpp"
#include "plait/graph.hpp"

namespace plait {

/// The settings that this thread's scopes apply to new nodes.
struct detail::Naming {
  static Naming& current();

  std::optional<Graph> graph{};
  /// Each is empty, or ends in a slash.
  std::string prefix{};
  std::string variable_prefix{};
  Reuse reuse = Reuse::inherit;
  Tensors after{};
};
using detail::Naming;

/// Restores Naming::current() when it is destroyed.
struct NamingScope : NodeScope {};

inline constexpr std::string_view all_variables_key = "variables";
inline constexpr std::string_view trainable_key = "trainable_variables";

/// Where a variable's value lies in a TensorFlow checkpoint.
struct CheckpointEntry {
  /// The slice of `saved` that belongs to a variable of this shape.
  [[nodiscard]] Tensor part_of(const Tensor& saved, const Shape& shape) const;

  std::string key;
  /// For a shard of a partitioned variable: the full shape, and the offset of the shard in it.
  Shape whole{};
  Shape start{};
};

/// What a Graph knows about each of its nodes.
struct GraphSymbol : Symbol {
  /// Its constant-folded value, if that is small and follows from constants and static shapes. For
  /// a sequence, each item is such a value or a placeholder.
  Tensor known;
  /// For a variable: the eager variable that it shares, or else its preset value, if any.
  Tensor backing;
  /// False once another node has been built from its known value.
  bool feedable = true;
};
inline GraphSymbol& symbol_of(const Tensor& x) {
  return static_cast<GraphSymbol&>(*x.node().symbol);
}

/// The nodes keep the GraphState alive, and it keeps them for as long as a Graph handle exists.
class detail::GraphState : public GraphRecorder, public std::enable_shared_from_this<GraphState> {
 public:
  /// The graph of the first node among `tensors`, or else the default graph.
  static Graph for_nodes(const Tensors& tensors);
  Graph handle();

  Tensor admit(const Tensor& operand) override;
  void enlist(const Tensor& node) override;
  Tensor assignment(const Tensor& variable, const Tensor& value) override;

  /// Adds a node of one of the ops in session/ops.hpp, which have no shape rules.
  Tensor add(const Op& op, Tensors inputs, const Type& type, Attributes attributes = {},
             std::string_view name = "");
  /// The graph variable that shares the eager variable `cell`. If it is new, it takes `name`, and
  /// joins the collections if `is_collected`.
  Tensor share(const Tensor& cell, std::string_view name, bool is_collected);

  /// Reserves a unique name: `wanted`, with a numeric suffix if that is taken.
  std::string reserve(const std::string& wanted);
  /// Give a node a reserved name, instead of its own or in addition to it.
  void rename(const Tensor& node, const std::string& name);
  void alias(const Tensor& node, const std::string& name);

  /// Everything that can be looked up.
  struct Index {
    Tensors nodes;
    TensorMap by_name;
    std::map<std::string, Tensors, std::less<>> collections;
    std::map<std::string, Signature> signatures;
    /// The variables of get_variable(), by the names that it was asked for.
    TensorMap scoped_variables;
    /// By the id of the graph variable.
    std::unordered_map<std::uint64_t, Tensor> initializers;
    /// The variables of share(), by the id of the eager variable.
    std::unordered_map<std::uint64_t, Tensor> shared;
    /// By the name of a variable that was imported from TensorFlow.
    std::map<std::string, CheckpointEntry> checkpoint_entries;
  };
  template <class Use>
  auto with_index(const Use& use) {
    const std::scoped_lock lock(mutex_);
    return use(index_);
  }

 private:
  void adopt(const Tensor& node, std::string_view name);
  Tensor admit_taped(const Tensor& value);

  std::recursive_mutex mutex_;
  std::weak_ptr<GraphState> handle_;
  Index index_;
  UniqueNames taken_;
};
using detail::GraphState;

/// Throws unless x is a node. `need` names the caller in the error.
Tensor required_node(const Tensor& x, std::string_view need);

}  // namespace plait
