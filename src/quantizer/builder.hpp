// Writing a graph with some of its layers quantised, as quantize() and dequantize() around float
// ops.
#pragma once

#include <map>

#include "compiler/passes/quantized.hpp"
#include "quantizer/activations.hpp"
#include "quantizer/weights.hpp"

namespace plait::quantizer {

/// For each layer: int4, int8, or nothing if it stays float.
using Choices = std::vector<std::optional<DType>>;

/// Rounds each weight once for each dtype, however many layers and graphs use it.
class WeightStore {
 public:
  const Weights& alone(const Layer& layer, DType dtype);

 private:
  std::map<std::string, Weights> rounded_;
};

class Builder {
 public:
  Builder(Dag graph, WeightStore& store)
      : graph_(std::move(graph)), layers_(find_layers(graph_)), store_(store) {}

  [[nodiscard]] const Dag& graph() const { return graph_; }
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }

  /// Those that are codes if each chosen layer that can takes codes.
  [[nodiscard]] Activations activations(const Choices& choices) const;
  /// From now on, layers take codes. `maps` is for all that activations() measures.
  void set_code_maps(NodeMap<CodeMap> maps) { maps_ = std::move(maps); }
  [[nodiscard]] bool takes_codes(std::size_t layer) const {
    return !maps_.empty() && layers_[layer].takes_codes();
  }

  /// The weights of a layer, as build() gives them to it.
  const Weights& weights(std::size_t layer, const Choices& choices);
  Dag build(const Choices& choices);
  /// For the node of a layer that takes codes: what it would give for rounded operands.
  [[nodiscard]] Tensor with_rounded_operands(std::size_t layer, const Tensor& node) const;
  /// Prepares with_rounded_operands(), which may then run inside a trace.
  void round_weights(std::size_t index, const Activations& activations);

 private:
  /// What a layer has if it takes codes.
  struct IntegerLayer {
    CodeMap input;
    Weights weights;
    /// int32 codes and their scales, as stored variables.
    Tensor bias{};
    Tensor bias_scales{};
  };

  [[nodiscard]] Tensor with_integer_bias(std::size_t index, const Tensor& product) const;
  /// `node` on these inputs, with the quantised weights of the layers `indices`.
  Tensor with_weights(const std::vector<std::size_t>& indices, const Choices& choices,
                      const Tensor& node, Tensors inputs);

  Dag graph_;
  std::vector<Layer> layers_;
  WeightStore& store_;
  NodeMap<CodeMap> maps_;
  std::map<std::size_t, IntegerLayer> integer_layers_;
};

}  // namespace plait::quantizer
