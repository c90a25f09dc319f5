// How a dataflow graph hooks into apply(). A node of such a graph is a symbol. An op on a symbol is
// neither run nor expanded: its result is the graph's next symbol.
#pragma once

#include <memory>
#include <string>

#include "plait/tensor.hpp"

namespace plait {

/// The interface that a dataflow graph implements.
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

/// Its graph derives from this to keep more about a node.
struct Symbol {
  virtual ~Symbol() = default;

  std::shared_ptr<GraphRecorder> recorder;
  std::string name;
};

/// Null unless one of these is a symbol.
GraphRecorder* recorder_of(const Tensors& tensors);

/// Lets code that was written for eager tensors build a graph. While one exists, this thread's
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
