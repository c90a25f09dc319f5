// Which activations of a graph become 8-bit codes.
//
// The input of each quantised layer does, and so does the result of a convolution. An op that
// runtimes can run on codes, such as a residual sum or a pooling, keeps them codes if it leads to
// another quantised layer. The result of a matmul stays float: in a transformer it has outliers.
#pragma once

#include <cmath>
#include <unordered_set>

#include "quantizer/layers.hpp"

namespace plait::quantizer {

class Activations {
 public:
  /// `layers` are those that take codes.
  Activations(const Dag& graph, const std::vector<Layer>& layers);

  /// Whether all its users get `x` rounded.
  [[nodiscard]] bool is_in_codes(const Tensor& x) const { return in_codes_.contains(&x.node()); }
  /// Whether `x` gets its inputs rounded, apart from constant-foldable ones.
  [[nodiscard]] bool reads_codes(const Tensor& x) const { return readers_.contains(&x.node()); }
  /// Whether `x` is a ReLU or a clip that the rounding of its result does by saturating.
  [[nodiscard]] bool is_absorbed(const Tensor& x) const { return absorbed_.contains(&x.node()); }
  /// The nodes that are ever rounded, for this choice of layers or for any part of it.
  [[nodiscard]] const Tensors& measured() const { return measured_; }
  /// The node whose range `x` takes: the input of a view or a max pooling, or else x itself.
  [[nodiscard]] Tensor owner_of_range(Tensor x) const;
  /// Below this, the users of `x` give about zero, so it needs no codes there.
  [[nodiscard]] double floor_of(const Tensor& x) const;

 private:
  using NodeSet = std::unordered_set<const Node*>;

  /// Puts the result of `x` in codes, after the activation that follows it.
  void give_codes(const Tensor& x);

  NodeMap<Tensors> users_;
  NodeSet in_codes_;
  NodeSet readers_;
  NodeSet absorbed_;
  Tensors measured_;
};

}  // namespace plait::quantizer
