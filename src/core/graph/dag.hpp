// Computation graphs: recording (tracing), traversal and replay.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/graph/node.hpp"

namespace plait {

/// An assignment that takes effect when a graph has run. An undefined value empties the variable,
/// which is how a gradient is cleared.
struct Update {
  Tensor variable;
  Tensor value;
};

/// A recorded function. It lists only its inputs and roots; inner nodes are immutable and shared.
struct Dag {
  /// Usually placeholders. Any node may be an input, and replay() then ignores its producers.
  Tensors inputs;
  Tensors outputs;
  std::vector<Update> updates{};
  /// Effectful nodes, which run although nothing uses them.
  Tensors effects{};

  /// The outputs, the assigned values and the effects.
  [[nodiscard]] Tensors roots() const;
  [[nodiscard]] std::unordered_set<const Node*> assigned_values() const;
};

template <class T>
using NodeMap = std::unordered_map<const Node*, T>;

/// Every node that `roots` depend on, each after its inputs and in the order of recording. The walk
/// stops at nodes for which `is_leaf` holds; by default, at concrete values.
Tensors topological_order(const Tensors& roots,
                          const std::function<bool(const Node&)>& is_leaf = {});

/// The variables that the graph reads, in a fixed order.
Tensors variables_read(const Dag& graph);

/// Runs the graph's ops on `inputs`, eagerly or into the current trace, makes its assignments, and
/// returns its outputs.
Tensors replay(const Dag& graph, const Tensors& inputs);

/// A line for each node, for debugging.
std::string to_string(const Dag& graph);

/// In its scope, this thread's reads and assignments of variables are recorded instead of executed.
class Trace {
 public:
  /// How layers such as dropout, which depend on train() and eval(), get their mode.
  enum class Mode : std::uint8_t {
    /// They read the mode of their module.
    modules,
    /// They are recorded unexpanded, and take the mode of the Model that replays them.
    deferred,
    training,
    evaluation,
  };

  explicit Trace(Mode mode);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// The innermost trace of this thread, if any.
  static Trace* current();
  [[nodiscard]] Mode mode() const { return mode_; }

  /// The graph from `inputs`, which are placeholders or constants, to `outputs`.
  Dag finish(Tensors inputs, const Tensors& outputs);

  /// A condition on state outside the graph, under which the recording is valid.
  using Guard = std::function<bool()>;
  void assume(Guard guard) { guards_.push_back(std::move(guard)); }
  [[nodiscard]] const std::vector<Guard>& guards() const { return guards_; }

  /// A check of a value's elements. If the value is an argument, it is repeated at each call.
  struct Requirement {
    Tensor value;
    std::function<void(const Tensor&)> check;
  };
  void require(Requirement requirement) { requirements_.push_back(std::move(requirement)); }
  [[nodiscard]] const std::vector<Requirement>& requirements() const { return requirements_; }

  // For core/tensor/variable.hpp and apply().
  Tensor read(const Tensor& variable);
  void assign(const Tensor& variable, const Tensor& value);
  void add_effect(const Tensor& node);

 private:
  Mode mode_;
  Trace* outer_;
  NodeMap<Tensor> values_;
  NodeMap<std::size_t> update_index_;
  std::vector<Update> updates_;
  Tensors effects_;
  std::vector<Guard> guards_;
  std::vector<Requirement> requirements_;
};

/// Whether this thread is recording a Model's graph, which will be replayed before it runs.
bool records_a_model();
/// For a mode-dependent layer in a Model's graph: whether it is being replayed in training mode.
/// Empty while that graph is still being recorded.
std::optional<bool> replays_in_training();

/// Suspends this thread's trace for its scope.
class UntracedScope {
 public:
  UntracedScope();
  ~UntracedScope();
  UntracedScope(const UntracedScope&) = delete;
  UntracedScope& operator=(const UntracedScope&) = delete;

 private:
  Trace* outer_;
};

}  // namespace plait
