// What the handles of a Graph share: its nodes, their names and its collections.
#pragma once

#include <mutex>
#include <set>
#include <unordered_map>

#include "core/graph/dag.hpp"
#include "core/graph/op.hpp"
#include "core/support/names.hpp"
#include "plait/graph.hpp"

namespace plait {

/// What this thread's scopes say of new nodes.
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

/// Leaves Naming::current() free to change, and puts it back.
struct NamingScope : NodeScope {};

inline constexpr std::string_view all_variables_key = "variables";
inline constexpr std::string_view trainable_key = "trainable_variables";

/// Where a checkpoint of TensorFlow has the value of a variable.
struct SavedPlace {
  /// The part of `saved` that is that of a variable of this shape.
  [[nodiscard]] Tensor part_of(const Tensor& saved, const Shape& shape) const;

  std::string key;
  /// For a part of a partitioned variable: the shape of the whole, and where in it the part starts.
  Shape whole{};
  Shape start{};
};

/// What a Graph knows about each of its nodes.
struct GraphSymbol : Symbol {
  /// Its value, if that is small and follows from constants and static shapes. For a sequence:
  /// such values, or else placeholders, for its items.
  Tensor known;
  /// For a variable: the eager variable that it shares, or else its preset value, if any.
  Tensor backing;
  /// False once another node has been built from its known value.
  bool feedable = true;
};
inline GraphSymbol& symbol_of(const Tensor& x) {
  return static_cast<GraphSymbol&>(*x.node().symbol);
}

/// Its nodes keep it alive, and it keeps them for as long as there is a handle.
class detail::GraphState : public GraphRecorder, public std::enable_shared_from_this<GraphState> {
 public:
  /// That of the first node among these, or else the default.
  static Graph for_nodes(const Tensors& tensors);
  Graph handle();

  Tensor admit(const Tensor& operand) override;
  void enlist(const Tensor& node) override;
  Tensor assignment(const Tensor& variable, const Tensor& value) override;

  /// A node of one of the ops of session/ops.hpp, which have no rules.
  Tensor add(const Op& op, Tensors inputs, const Type& type, Attributes attributes = {},
             std::string_view name = "");
  /// The variable that stands for an eager one. If it is new, it takes `name`, and joins the
  /// collections if `is_collected`.
  Tensor share(const Tensor& cell, std::string_view name, bool is_collected);

  /// `wanted`, or else that with a number, which nothing else will be given.
  std::string reserve(const std::string& wanted);
  /// Gives a node a name that was reserved, in the place of its own or beside it.
  void rename(const Tensor& node, const std::string& name);
  void alias(const Tensor& node, const std::string& name);

  /// Everything that can be looked up.
  struct Index {
    Tensors nodes;
    TensorMap by_name;
    std::map<std::string, Tensors, std::less<>> collections;
    std::map<std::string, Signature> signatures;
    /// Those of get_variable(), by the names that it was asked for.
    TensorMap scoped_variables;
    /// By the id of a variable of the graph, and of an eager one.
    std::unordered_map<std::uint64_t, Tensor> initializers;
    std::unordered_map<std::uint64_t, Tensor> shared;
    /// By the name of a variable that came from a file of TensorFlow.
    std::map<std::string, SavedPlace> saved_places;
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
  /// The names that are taken, each with the last number that was put behind it.
  UniqueNames taken_;
};
using detail::GraphState;

/// Throws unless x is a node. `need` names what wants one.
Tensor required_node(const Tensor& x, std::string_view need);

}  // namespace plait
