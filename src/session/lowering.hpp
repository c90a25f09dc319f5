// Lowers the nodes of a Graph to a purely functional Dag: an assignment becomes the next value of
// its variable, and a branch or a loop returns the variables that it assigns.
#pragma once

#include "plait/session.hpp"
#include "session/subgraphs.hpp"

namespace plait {

/// Implements the reads and writes of variables during lowering.
class VariableStore {
 public:
  VariableStore() = default;
  VariableStore(const VariableStore&) = delete;
  VariableStore& operator=(const VariableStore&) = delete;
  virtual ~VariableStore() = default;

  virtual Tensor read(const Tensor& variable, const Tensor& reader) = 0;
  virtual void write(const Tensor& variable, const Tensor& value, const Tensor& writer) = 0;
  /// Called for each lowered node. Its users get the result instead of `value`.
  virtual Tensor finish(const Tensor& /*node*/, const Tensor& value) { return value; }
};

/// Each read returns the value that was last written.
class SequentialStore : public VariableStore {
 public:
  /// `first` gives the value of a variable that is read before it is written.
  explicit SequentialStore(std::function<Tensor(const Tensor& variable)> first)
      : first_(std::move(first)) {}

  Tensor read(const Tensor& variable, const Tensor& reader) override;
  void write(const Tensor& variable, const Tensor& value, const Tensor& writer) override;
  [[nodiscard]] const Tensors& written() const { return written_; }

 private:
  std::function<Tensor(const Tensor&)> first_;
  NodeMap<Tensor> values_;
  Tensors written_;
  NodeSet is_written_;
};

/// Prints, assertions and breakpoints count as assignments to this variable, which keeps them in
/// order.
const Tensor& effects_token();
/// The token's initial value, and the value of any node that has none.
Tensor dummy_value();

struct LoweringOptions {
  /// Values for the nodes that are not to be computed.
  NodeMap<Tensor> given{};
  /// If false, prints and assertions are left out.
  bool has_effects = true;
  NodeMap<Breakpoint> breakpoints{};
};

/// The nodes that `roots` need, in execution order. Those that read the variables' values from the
/// start of the run come first.
Tensors schedule(const Tensors& roots, const NodeTest& is_given, bool has_effects);
/// The nodes of `order` that assign a variable, or that depend on one that does.
NodeSet late_nodes(const Tensors& order);

/// Records what `fetches` need into the current Trace, whose mode must be `deferred`. Returns their
/// values.
Tensors lower_nodes(const Tensors& fetches, VariableStore& store, const LoweringOptions& options);

}  // namespace plait
