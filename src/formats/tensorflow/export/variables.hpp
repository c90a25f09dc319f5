#pragma once

#include "session/lowering.hpp"

namespace plait::tensorflow {

/// It is undefined if x is no variable, or has none.
Tensor find_initializer(const Tensor& x);
/// Whether the node initialises a variable that has a value from a checkpoint. That value is then
/// written in the place of what the node assigns.
bool is_superseded(const Node& node);

/// Lowers the nodes of a graph for any set of fetches at once. Variables become TensorFlow's, and
/// the order that a Session would keep becomes control inputs.
class Variables : public Surroundings {
 public:
  /// `given` has the values of the placeholders among `nodes`, and gains those of the superseded.
  Variables(const Tensors& nodes, NodeMap<Tensor>& given);

  Tensor read(const Tensor& variable, const Tensor& reader) override;
  void write(const Tensor& variable, const Tensor& value, const Tensor& writer) override;
  Tensor finish(const Tensor& node, const Tensor& value) override;

  /// What has the node's name in the file.
  [[nodiscard]] Tensor value_of(const Tensor& node) const;

 private:
  /// The values of a node's inputs, and of what it comes after.
  [[nodiscard]] Tensors needs_of(const Tensor& node) const;

  /// An initialiser, as an assignment of the value that its variable has in every session.
  [[nodiscard]] Tensor restoring(const Tensor& initializer) const;

  std::unordered_set<const Node*> late_;
  NodeMap<Tensor> values_;
  /// For a variable, the copy from before any assignment, if a node needs that.
  NodeMap<Tensor> copies_;
  /// What the node that is being lowered has done.
  Tensors writes_;
};

}  // namespace plait::tensorflow
