// The hold that a dataflow graph (src/session/) has on apply(). A node of such a graph is a symbol.
// An op that meets one is neither run nor expanded: its result is the graph's next symbol.
#pragma once

#include <memory>
#include <string>

#include "plait/tensor.hpp"

namespace plait {

/// The graph, as the core sees it.
class GraphRecorder {
 public:
  GraphRecorder() = default;
  GraphRecorder(const GraphRecorder&) = delete;
  GraphRecorder& operator=(const GraphRecorder&) = delete;
  virtual ~GraphRecorder() = default;

  /// What stands for `operand` among the inputs of a symbol.
  virtual Tensor admit(const Tensor& operand) = 0;
  /// Makes a symbol of a new node.
  virtual void enlist(const Tensor& node) = 0;
  /// The symbol that assigns a variable, which is the graph's or an eager one.
  virtual Tensor assignment(const Tensor& variable, const Tensor& value) = 0;
};

struct Symbol {
  std::shared_ptr<GraphRecorder> recorder;
  std::string name;
  /// Its value, if that is small and follows from constants and static shapes. For a sequence:
  /// such values, or else placeholders, for its items.
  Tensor known{};
  /// For a variable: the eager one that it stands for, or else the value that it has from the
  /// start, if any.
  Tensor kept{};
  /// False once another node was built for its known value.
  bool feedable = true;
};

/// Null unless one of these is a symbol.
GraphRecorder* recorder_of(const Tensors& tensors);

/// Lets code that was written for values at hand build a graph. While one lives, this thread's
/// random numbers and readings of variables are symbols. So is each Tensor::assign(), and later
/// symbols come after it. With a null `recorder`, or within another, it changes nothing.
class SymbolScope {
 public:
  explicit SymbolScope(GraphRecorder* recorder);
  ~SymbolScope();
  SymbolScope(const SymbolScope&) = delete;
  SymbolScope& operator=(const SymbolScope&) = delete;

  /// There is none inside a Trace.
  static SymbolScope* current();

  GraphRecorder* const recorder;
  Tensor last_assignment;
};

}  // namespace plait
