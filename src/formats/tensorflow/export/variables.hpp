#pragma once

#include "session/lowering.hpp"

namespace plait::tensorflow {

/// Lowers the nodes of a graph for any set of fetches at once. Variables become TensorFlow's, and
/// the order that a Session would keep becomes control inputs.
class Variables : public Surroundings {
 public:
  /// `values` are those of the placeholders among `nodes`.
  Variables(const Tensors& nodes, NodeMap<Tensor> values);

  Tensor read(const Tensor& variable, const Tensor& reader) override;
  void write(const Tensor& variable, const Tensor& value, const Tensor& writer) override;
  Tensor finish(const Tensor& node, const Tensor& value) override;

  /// What has the node's name in the file.
  [[nodiscard]] Tensor value_of(const Tensor& node) const;

 private:
  /// The values of a node's inputs, and of what it comes after.
  [[nodiscard]] Tensors needs_of(const Tensor& node) const;

  std::unordered_set<const Node*> late_;
  NodeMap<Tensor> values_;
  /// For a variable, the copy from before any assignment, if a node needs that.
  NodeMap<Tensor> copies_;
  /// What the node that is being lowered has done.
  Tensors writes_;
};

}  // namespace plait::tensorflow
