// Gradients for results that kept nothing for a backward pass: those of composites and of Plans.
#pragma once

#include <memory>

#include "core/graph/dag.hpp"
#include "core/graph/op.hpp"
#include "plait/compile.hpp"

namespace plait {

/// The gradient rule of a call that is equal to `function` of its inputs.
Tensors gradients_through(const Function& function, const Call& call, const Tensors& dy);

/// Whether a backward pass may run the graph again: it assigns no parameter, and has no effects.
bool can_recompute(const Dag& graph);

/// read(), except for stored weights. Those never change, so only a backward pass need read them.
Tensor read_for_recomputation(const Tensor& variable);

/// Puts a whole graph on the tape as one node, whose backward pass runs the graph again, op by op.
class Recomputation {
 public:
  explicit Recomputation(const Dag& graph);
  /// For a graph with dynamic shapes. `specialized` shows which of its outputs have gradients.
  Recomputation(const Dag& graph, const Dag& specialized);

  /// The variables whose values record() takes as `readings`.
  [[nodiscard]] const Tensors& variables() const { return variables_; }

  /// Links `outputs`, which the graph gave for `inputs` and `readings`, to them. It does nothing
  /// unless can_recompute().
  void record(const Tensors& inputs, const Tensors& readings, Tensors& outputs) const;

 private:
  /// Its variables follow its inputs. Null if it cannot be run again.
  std::shared_ptr<const Dag> graph_;
  Tensors variables_;
  /// For each output, whether a gradient can pass from it to an input or a variable.
  std::vector<bool> differentiable_;
};

}  // namespace plait
