// Finding the layers of a Model's graph that can be quantised. Its sizes and ranks may be dynamic.
#pragma once

#include <string>

#include "compiler/passes/rewrite.hpp"

namespace plait::quantizer {

struct Layer {
  enum class Kind : std::uint8_t { convolution, matmul, embedding };

  Kind kind;
  /// The convolution, the matmul or the lookup.
  Tensor node;
  /// The constant-foldable term that is added to each channel, if any, and that sum.
  Tensor bias{};
  Tensor biased = node;

  /// Constant-foldable.
  [[nodiscard]] const Tensor& weight() const {
    return input_of(node, kind == Kind::embedding ? 0 : 1);
  }
  /// Whether it can take 8-bit activations.
  [[nodiscard]] bool takes_codes() const {
    return kind != Kind::embedding && node.dtype() == DType::float32;
  }
};

std::vector<Layer> find_layers(const Dag& graph);

/// The graph for evaluation alone, with batch norms folded into the weights before them, and in the
/// ops that other runtimes can run on codes.
Dag with_norms_folded(const Dag& graph, Device device);

/// The value of a constant-foldable node, on the CPU.
Tensor value_of(const Tensor& fixed);

/// The graph, with each of its variables replaced by `renewed`, in its subgraphs too.
Dag with_variables(const Dag& graph, const std::function<Tensor(const Tensor&)>& renewed);

}  // namespace plait::quantizer
