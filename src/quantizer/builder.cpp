#include "quantizer/builder.hpp"

#include "core/tensor/stored_weights.hpp"
#include "core/tensor/variable.hpp"
#include "ops/convolution/window.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/quantization.hpp"

namespace plait::quantizer {
namespace {

Tensor rounded_by(const CodeMap& map, const Tensor& x) {
  const Tensor zero = scalar_tensor(map.zero, DType::uint8);
  return dequantize(quantize(x, map.scale, zero), map.scale, zero);
}

/// The node of `layer`, with these weights.
Tensor with_weights(const Layer& layer, const Tensor& node, const Tensor& input,
                    const Weights& weights) {
  if (layer.kind != Layer::Kind::embedding) return reapply(node, {input, weights.dequantized()});
  // Runtimes would convert the whole table if it were dequantised first.
  Shape column = layer.weight().shape();
  column.back() = 1;
  return astype(reapply(node, {weights.codes, input}), node.dtype()) *
         reapply(node, {reshape(weights.scales, column), input});
}

}  // namespace

const Weights& WeightStore::alone(const Layer& layer, DType dtype) {
  if (layer.kind != Layer::Kind::matmul) dtype = DType::int8;
  Key key;
  key << layer.kind << dtype;
  for (const Tensor& x : topological_order({layer.weight()})) {
    const Node& node = x.node();
    key << node.op << node.attributes
        << (node.is_recorded() ? 0 : (node.is_reading() ? node.source : x).node().id);
  }
  const auto known = rounded_.find(key.str());
  if (known != rounded_.end()) return known->second;
  return rounded_[key.str()] =
             layer.kind == Layer::Kind::matmul ? in_blocks_(layer, dtype) : in_8_bits(layer);
}

Activations Builder::activations(const Choices& choices) const {
  std::vector<Layer> chosen;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    if (choices[i] && layers_[i].takes_codes()) chosen.push_back(layers_[i]);
  }
  return {graph_, chosen};
}

void Builder::round_weights(std::size_t index, const Activations& activations) {
  // A bias must fit an int32, with room for the sum.
  constexpr double most_bias_steps = 1 << 30;
  const Layer& layer = layers_[index];
  const CodeMap& input = maps_.at(&activations.owner_of_range(input_of(layer.node, 0)).node());
  const auto known = integer_layers_.find(index);
  if (known != integer_layers_.end() && known->second.input == input) return;
  if (!layer.bias.defined()) {
    integer_layers_[index] = {input, in_8_bits(layer)};
    return;
  }
  const Tensor bias = flatten(value_of(layer.bias));
  const Weights weights = in_8_bits(layer, abs(bias) / (input.scale * most_bias_steps));
  const Tensor scales = snapshot(weights.scales) * input.scale;
  integer_layers_[index] = {input, weights,
                            stored_variable(astype(round(bias / scales), DType::int32)),
                            stored_variable(scales)};
}

const Weights& Builder::weights(std::size_t layer, const Choices& choices) {
  return takes_codes(layer) ? integer_layers_.at(layer).weights
                            : store_.alone(layers_[layer], choices[layer].value());
}

Tensor Builder::with_rounded_operands(std::size_t layer, const Tensor& node) const {
  const IntegerLayer& own = integer_layers_.at(layer);
  return with_weights(layers_[layer], node, rounded_by(own.input, input_of(node, 0)), own.weights);
}

Dag Builder::build(const Choices& choices) {
  const Activations codes = activations(maps_.empty() ? Choices(layers_.size()) : choices);
  NodeMap<std::pair<std::size_t, const Weights*>> chosen;
  NodeMap<std::size_t> biased;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    if (!choices[i]) continue;
    if (takes_codes(i)) round_weights(i, codes);
    chosen[&layers_[i].node.node()] = {i, &weights(i, choices)};
    if (takes_codes(i) && layers_[i].bias.defined()) biased[&layers_[i].biased.node()] = i;
  }

  FixedNodes fixed(graph_, true);
  // By the original node.
  NodeMap<Tensor> rounded;
  const auto round_once = [&](const Tensor& x, const Tensor& original) {
    Tensor& result = rounded[&original.node()];
    if (!result.defined()) result = rounded_by(maps_.at(&codes.owner_of_range(original).node()), x);
    return result;
  };
  return rewrite(graph_, [&](const Tensor& x, const Tensor& original) {
    Tensors inputs = x.node().inputs;
    for (std::size_t i = 0; codes.reads_codes(original) && i < inputs.size(); ++i) {
      if (inputs[i].dtype() == DType::float32 && !fixed.contains(input_of(original, i)))
        inputs[i] = round_once(inputs[i], input_of(original, i));
    }
    Tensor y = x;
    if (const auto found = chosen.find(&original.node()); found != chosen.end()) {
      const Layer& layer = layers_[found->second.first];
      y = with_weights(layer, x, inputs[layer.kind == Layer::Kind::embedding ? 1 : 0],
                       *found->second.second);
    } else if (const auto sum = biased.find(&original.node()); sum != biased.end()) {
      const Layer& layer = layers_[sum->second];
      const IntegerLayer& own = integer_layers_.at(sum->second);
      const Tensor& product = inputs[same_node(input_of(original, 0), layer.node) ? 0 : 1];
      const Tensor bias = dequantize(own.bias, own.bias_scales, {}, {.axis = 0});
      y = layer.kind == Layer::Kind::matmul ? product + bias : add_channel_bias(product, bias);
    } else if (codes.is_absorbed(original)) {
      y = inputs[0];
    } else if (codes.reads_codes(original)) {
      y = reapply(x, inputs);
    }
    return codes.is_in_codes(original) ? round_once(y, original) : y;
  });
}

}  // namespace plait::quantizer
