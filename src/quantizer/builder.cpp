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

/// The weights as floats. Other runtimes fold this form when they load it, and not a dequantize().
Tensor converted(const Weights& weights) {
  Shape shape(weights.codes.ndim(), 1);
  shape[weights.axis] = -1;
  return astype(weights.codes, weights.scales.dtype()) * reshape(weights.scales, shape);
}

/// The rows that `lookup` picks. Runtimes would convert the whole table if it were dequantised
/// first.
Tensor picked_rows(const Tensor& lookup, const Weights& table) {
  const Tensor& indices = input_of(lookup, 1);
  Shape column = table.codes.shape();
  column.back() = 1;
  return astype(reapply(lookup, {table.codes, indices}), lookup.dtype()) *
         reapply(lookup, {reshape(table.scales, column), indices});
}

/// Whether `x` is the result of a layer in `spared`, or of the activation after one.
bool follows_one_of(const Tensor& x, const std::unordered_set<const Node*>& spared) {
  return spared.contains(&x.node()) ||
         ((is_op(x, relu_op) || is_op(x, clip_op)) && spared.contains(&input_of(x, 0).node()));
}

}  // namespace

const Weights& WeightStore::alone(const Layer& layer, DType dtype) {
  if (layer.kind != Layer::Kind::matmul) dtype = DType::int8;
  Key key;
  key << layer.kind << dtype << layer.weight().shape();
  for (const Tensor& x : topological_order({layer.weight()})) {
    const Node& node = x.node();
    key << node.op << node.attributes
        << (node.is_recorded() ? 0 : (node.is_reading() ? node.source : x).node().id);
  }
  const auto known = rounded_.find(key.str());
  if (known != rounded_.end()) return known->second;
  return rounded_[key.str()] =
             layer.kind == Layer::Kind::matmul ? in_blocks(layer, dtype) : in_8_bits(layer);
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
  return reapply(node, {rounded_by(own.input, input_of(node, 0)), own.weights.dequantized()});
}

Tensor Builder::with_integer_bias(std::size_t index, const Tensor& product) const {
  const IntegerLayer& own = integer_layers_.at(index);
  const Tensor bias = dequantize(own.bias, own.bias_scales, {}, {.axis = 0});
  return layers_[index].kind == Layer::Kind::matmul ? product + bias
                                                    : add_channel_bias(product, bias);
}

Tensor Builder::with_weights(const std::vector<std::size_t>& indices, const Choices& choices,
                             const Tensor& node, Tensors inputs) {
  for (const std::size_t i : indices) {
    const Layer& layer = layers_[i];
    const Weights& own = weights(i, choices);
    if (layer.kind == Layer::Kind::embedding) return picked_rows(node, own);
    inputs[layer.slot] =
        layer.kind == Layer::Kind::matmul || takes_codes(i) ? own.dequantized() : converted(own);
  }
  return reapply(node, std::move(inputs));
}

Dag Builder::build(const Choices& choices) {
  const Activations codes = activations(maps_.empty() ? Choices(layers_.size()) : choices);
  // These are keyed by the original nodes.
  NodeMap<std::vector<std::size_t>> chosen;
  NodeMap<std::size_t> biased;
  NodeMap<Tensor> rounded;
  std::unordered_set<const Node*> spared;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    if (!choices[i]) {
      spared.insert(&layer.biased.node());
      continue;
    }
    // Weights are rounded here, since the rewrite would only record that.
    takes_codes(i) ? round_weights(i, codes) : static_cast<void>(weights(i, choices));
    chosen[&layer.node.node()].push_back(i);
    if (takes_codes(i) && layer.bias.defined()) biased[&layer.biased.node()] = i;
  }

  const auto round_once = [&](const Tensor& x, const Tensor& original) {
    Tensor& result = rounded[&original.node()];
    if (result.defined()) return result;
    const CodeMap& map = maps_.at(&codes.owner_of_range(original).node());
    // ONNX Runtime would quantise a float layer between two roundings by itself, and badly. A bound
    // that the codes have anyway keeps it from that.
    return result = rounded_by(
               map, follows_one_of(original, spared) ? maximum(x, -map.zero * map.scale) : x);
  };
  FixedNodes fixed(graph_, true);
  return rewrite(graph_, [&](const Tensor& x, const Tensor& original) {
    Tensors inputs = x.node().inputs;
    for (std::size_t i = 0; codes.reads_codes(original) && i < inputs.size(); ++i) {
      if (inputs[i].dtype() == DType::float32 && !fixed.contains(input_of(original, i)))
        inputs[i] = round_once(inputs[i], input_of(original, i));
    }
    Tensor y = x;
    if (const auto found = chosen.find(&original.node()); found != chosen.end()) {
      y = with_weights(found->second, choices, x, inputs);
    } else if (const auto sum = biased.find(&original.node()); sum != biased.end()) {
      y = with_integer_bias(
          sum->second, inputs[same_node(input_of(original, 0), layers_[sum->second].node) ? 0 : 1]);
    } else if (codes.is_absorbed(original)) {
      y = inputs[0];
    } else if (codes.reads_codes(original)) {
      y = reapply(x, inputs);
    }
    return codes.is_in_codes(original) ? round_once(y, original) : y;
  });
}

}  // namespace plait::quantizer
