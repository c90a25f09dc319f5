// How a dataflow Graph hooks into apply(). A node of such a graph is called a symbol. An op on a
// symbol is neither run nor expanded: it adds a new symbol to the graph.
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

  /// Converts `operand` into a tensor that may be an input of a symbol.
  virtual Tensor admit(const Tensor& operand) = 0;
  /// Adds a new node to the graph as a symbol.
  virtual void enlist(const Tensor& node) = 0;
  /// Adds a symbol that assigns `variable`, which is the graph's own or an eager one.
  virtual Tensor assignment(const Tensor& variable, const Tensor& value) = 0;
};

/// A graph subclasses this to attach its own data to a node.
struct Symbol {
  virtual ~Symbol() = default;

  std::shared_ptr<GraphRecorder> recorder;
  std::string name;
};

/// The recorder of the first symbol among `tensors`, or null.
GraphRecorder* recorder_of(const Tensors& tensors);

/// Lets code that was written for eager tensors build a graph. In its scope, this thread's random
/// numbers and reads of variables are symbols. So is each Tensor::assign(), and later symbols run
/// after it. It has no effect with a null `recorder`, or inside another SymbolScope.
class SymbolScope {
 public:
  explicit SymbolScope(GraphRecorder* recorder);
  ~SymbolScope();
  SymbolScope(const SymbolScope&) = delete;
  SymbolScope& operator=(const SymbolScope&) = delete;

  /// Null inside a Trace.
  static SymbolScope* current();

  GraphRecorder* const recorder;
  Tensor last_assignment;
};

}  // namespace plait
