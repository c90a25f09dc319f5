// How a Graph's variables and assignments are written as TensorFlow's.
#pragma once

#include "session/lowering.hpp"

namespace plait::tensorflow {

/// The initialiser of x. Undefined if x is not a variable or has no initialiser.
Tensor find_initializer(const Tensor& x);
/// Whether the node initialises a variable that has a value from a checkpoint. That value is then
/// written instead of the one that the node assigns.
bool is_superseded(const Node& node);

/// Lowers the nodes of a graph for any set of fetches at once. Variables become TensorFlow's, and
/// the order that a Session would keep becomes control inputs.
class Variables : public VariableStore {
 public:
  /// `given` holds the values of the placeholders among `nodes`. Those of superseded initialisers
  /// are added to it.
  Variables(const Tensors& nodes, NodeMap<Tensor>& given);

  Tensor read(const Tensor& variable, const Tensor& reader) override;
  void write(const Tensor& variable, const Tensor& value, const Tensor& writer) override;
  Tensor finish(const Tensor& node, const Tensor& value) override;

  /// The value that gets the node's name in the file.
  [[nodiscard]] Tensor value_of(const Tensor& node) const;

 private:
  /// The values of a node's inputs and control inputs.
  [[nodiscard]] Tensors needs_of(const Tensor& node) const;

  /// Rewrites an initialiser to assign the value that its variable has in every session.
  [[nodiscard]] Tensor restoring(const Tensor& initializer) const;

  std::unordered_set<const Node*> late_;
  NodeMap<Tensor> values_;
  /// For each variable, a copy taken before any assignment, if a node needs one.
  NodeMap<Tensor> copies_;
  /// The assignments and effects of the node that is being lowered.
  Tensors writes_;
};

}  // namespace plait::tensorflow
