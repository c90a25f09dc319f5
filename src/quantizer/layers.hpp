// Finding the layers of a Model's graph that can be quantised. Its sizes and ranks may be dynamic.
#pragma once

#include <string>

#include "compiler/passes/rewrite.hpp"

namespace plait::quantizer {

struct Layer {
  enum class Kind : std::uint8_t { convolution, matmul, embedding, other };

  Kind kind;
  /// The op that has the weight, as its input `slot`.
  Tensor node;
  std::size_t slot = 1;
  /// The constant-foldable term that is added to each channel, if any, and that sum.
  Tensor bias{};
  Tensor biased = node;

  /// Constant-foldable.
  [[nodiscard]] const Tensor& weight() const { return input_of(node, slot); }
  [[nodiscard]] bool is_product() const {
    return kind == Kind::convolution || kind == Kind::matmul;
  }
  /// Whether it can take 8-bit activations.
  [[nodiscard]] bool takes_codes() const { return is_product() && node.dtype() == DType::float32; }
};

std::vector<Layer> find_layers(const Dag& graph);

/// The graph for evaluation alone, with batch norms and paddings folded into their layers, and in
/// the ops that other runtimes can run on codes.
Dag with_norms_folded(const Dag& graph, Device device);

/// The value of a constant-foldable node, on the CPU.
Tensor value_of(const Tensor& fixed);

/// The graph, with each of its variables replaced by `renewed`, in its subgraphs too.
Dag with_variables(const Dag& graph, const std::function<Tensor(const Tensor&)>& renewed);

}  // namespace plait::quantizer
