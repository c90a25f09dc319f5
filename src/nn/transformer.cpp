// The transformer of Vaswani et al. (2017).
#include "plait/nn/transformer.hpp"

#include <tuple>
#include <typeinfo>

#include "nn/support.hpp"
#include "plait/nn/activations.hpp"
#include "plait/nn/linear.hpp"
#include "plait/nn/normalization.hpp"

namespace plait::nn {
namespace {

/// Calls a child that takes more than one tensor.
template <class Layer, class... Arguments>
Tensor call_as(std::string_view kind, const Module& module, const Arguments&... arguments) {
  const LayerScope scope(module);
  const auto* layer = dynamic_cast<const Layer*>(&module);
  if (layer == nullptr || module.has_foreign_forward())
    fail("a transformer's {} cannot be replaced by a module of another class", kind);
  return layer->call(arguments...);
}

template <class Layer>
void copy_options(const Module& model, Module& copy) {
  if (const auto* layer = dynamic_cast<const Layer*>(&model))
    dynamic_cast<Layer&>(copy).set_options(layer->get_options());
}

/// Copies to the children of `copy` the changes made to those of `model` since its construction.
void copy_changes(std::string_view stack, const Module& model, Module& copy) {
  copy.train(model.training());
  for (const auto& [name, child] : model.named_children()) {
    const Module& original = *child;
    Module* copied_child = copy.find_child(name).get();
    if (copied_child == nullptr && original.state_dict().empty()) {
      copy.register_module(name, child);
      continue;
    }
    const auto* attention = dynamic_cast<const MultiheadAttention*>(&original);
    if (copied_child == nullptr || typeid(original) != typeid(*copied_child) ||
        original.has_foreign_forward() ||
        (attention != nullptr &&
         attention->num_heads() != dynamic_cast<MultiheadAttention&>(*copied_child).num_heads())) {
      fail("{}: it cannot copy the layer's \"{}\"; set that in each of its `layers` instead", stack,
           name);
    }
    copy_options<MultiheadAttention>(original, *copied_child);
    copy_options<Dropout>(original, *copied_child);
    copy_options<LayerNorm>(original, *copied_child);
    copy_changes(stack, original, *copied_child);
  }
}

template <class Layer>
void add_copies(Module& owner, std::string_view name, const Layer& model, std::int64_t count,
                const std::shared_ptr<Module>& norm) {
  check_positive(name, "num_layers", count);
  if (typeid(model) != typeid(Layer)) fail("{}: it cannot copy a layer of a derived class", name);
  const NamedTensors named = model.named_parameters();
  const TensorMap parameters(named.begin(), named.end());
  const auto layers = owner.register_module("layers", std::make_shared<ModuleList>());
  for (std::int64_t i = 0; i < count; ++i) {
    Layer copy(model.d_model, model.nhead, model.options);
    copy_changes(name, model, copy);
    copy.load_state_dict(model.state_dict());
    for (const auto& [key, parameter] : copy.named_parameters()) {
      if (!parameters.contains(key)) fail("{}: it cannot copy the layer's tied \"{}\"", name, key);
      parameter.set_requires_grad(parameters.at(key).requires_grad());
    }
    layers->append(copy);
  }
  if (norm) owner.register_module("norm", norm);
}

template <class Layer, class... Arguments>
Tensor through_layers(const Module& owner, std::string_view kind, Tensor x,
                      const Arguments&... arguments) {
  {
    const Module& layers = owner.child("layers");
    const LayerScope scope(layers);
    for (const auto& [name, layer] : layers.named_children())
      x = call_as<Layer>(kind, *layer, x, arguments...);
  }
  const std::shared_ptr<Module> norm = owner.find_child("norm");
  return norm ? (*norm)(x) : x;
}

}  // namespace

TransformerLayer::TransformerLayer(std::int64_t d_model, std::int64_t nhead,
                                   TransformerLayerOptions options, bool decodes)
    : Configurable(std::move(options)), d_model(d_model), nhead(nhead) {
  const TransformerLayerOptions& chosen = this->options;
  const auto add = [this]<class M>(const std::string& name, M module) {
    register_module(name, std::make_shared<M>(std::move(module)));
  };
  const MultiheadAttentionOptions attention{
      .dropout = chosen.dropout, .bias = chosen.bias, .batch_first = chosen.batch_first};
  add("self_attn", MultiheadAttention(d_model, nhead, attention));
  if (decodes) add("multihead_attn", MultiheadAttention(d_model, nhead, attention));
  add("linear1", Linear(d_model, chosen.dim_feedforward, {chosen.bias}));
  add("dropout", Dropout(chosen.dropout));
  add("linear2", Linear(chosen.dim_feedforward, d_model, {chosen.bias}));
  for (int block = 1; block <= (decodes ? 3 : 2); ++block) {
    add(fmt::format("norm{}", block),
        LayerNorm(d_model, {.eps = chosen.layer_norm_eps, .bias = chosen.bias}));
    add(fmt::format("dropout{}", block), Dropout(chosen.dropout));
  }
}

void TransformerLayer::accept(TransformerLayerOptions& given) {
  const auto for_children = [](const TransformerLayerOptions& all) {
    return std::tuple(all.dim_feedforward, all.dropout, all.layer_norm_eps, all.batch_first,
                      all.bias);
  };
  check_unchanged("TransformerLayer", "an option of its children", for_children(options),
                  for_children(given));
}

Tensor TransformerLayer::residual(int block, const Tensor& x,
                                  const std::function<Tensor(const Tensor&)>& branch) const {
  const Module& norm = child(fmt::format("norm{}", block));
  const Module& dropout = child(fmt::format("dropout{}", block));
  return options.norm_first ? x + dropout(branch(norm(x))) : norm(x + dropout(branch(x)));
}

Tensor TransformerLayer::attend(int block, const Tensor& x, const Tensor& memory,
                                const AttentionMasks& masks) const {
  const Module& attention = child(block == 1 ? "self_attn" : "multihead_attn");
  return residual(block, x, [&](const Tensor& query) {
    const Tensor& source = block == 1 ? query : memory;
    return call_as<MultiheadAttention>("MultiheadAttention", attention, query, source, source,
                                       masks);
  });
}

Tensor TransformerLayer::feed_forward(int block, const Tensor& x) const {
  return residual(block, x, [this](const Tensor& y) {
    return child("linear2")(child("dropout")(options.activation(child("linear1")(y))));
  });
}

Tensor TransformerEncoderLayer::call(const Tensor& src, const AttentionMasks& masks) const {
  return feed_forward(2, attend(1, src, {}, masks));
}

Tensor TransformerDecoderLayer::call(const Tensor& tgt, const Tensor& memory,
                                     const AttentionMasks& tgt_masks,
                                     const AttentionMasks& memory_masks) const {
  return feed_forward(3, attend(2, attend(1, tgt, {}, tgt_masks), memory, memory_masks));
}

TransformerEncoder::TransformerEncoder(const TransformerEncoderLayer& encoder_layer,
                                       std::int64_t num_layers,
                                       const std::shared_ptr<Module>& norm) {
  add_copies(*this, "TransformerEncoder", encoder_layer, num_layers, norm);
}

Tensor TransformerEncoder::call(const Tensor& src, const AttentionMasks& masks) const {
  return through_layers<TransformerEncoderLayer>(*this, "TransformerEncoderLayer", src, masks);
}

TransformerDecoder::TransformerDecoder(const TransformerDecoderLayer& decoder_layer,
                                       std::int64_t num_layers,
                                       const std::shared_ptr<Module>& norm) {
  add_copies(*this, "TransformerDecoder", decoder_layer, num_layers, norm);
}

Tensor TransformerDecoder::call(const Tensor& tgt, const Tensor& memory,
                                const AttentionMasks& tgt_masks,
                                const AttentionMasks& memory_masks) const {
  return through_layers<TransformerDecoderLayer>(*this, "TransformerDecoderLayer", tgt, memory,
                                                 tgt_masks, memory_masks);
}

}  // namespace plait::nn
