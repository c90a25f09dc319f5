#include "formats/torch/rules/families.hpp"
#include "ops/network/grouped_attention.hpp"
#include "ops/network/layers.hpp"

namespace plait::torch {
namespace {

Tensor dot_product_attention(const Node& n) {
  const Tensor query = n.cast("query");
  Tensor key = n.cast("key");
  Tensor value = n.cast("value");
  const AttentionOptions options{
      .attn_mask = n.optional("attn_mask"),
      .is_causal = n.flag("is_causal"),
      .scale = n.has("scale") ? std::optional(n.real("scale")) : std::nullopt,
      .dropout_p = n.real("dropout_p", 0)};
  const auto is_shared = [&](const Tensor& x) { return size_of(x, -3) != size_of(query, -3); };
  if (n.flag("enable_gqa", n.op != "aten.scaled_dot_product_attention") &&
      (is_shared(key) || is_shared(value))) {
    if (options.dropout_p == 0) return grouped_attention(query, key, value, {options});
    for (Tensor* x : {&key, &value}) *x = repeat_heads(*x, query.shape(-3));
  }
  return n.follows_mode() ? attention_layer(query, key, value, options, false)
                          : scaled_dot_product_attention(query, key, value, options);
}

// The fused ops that nn.MultiheadAttention and nn.TransformerEncoderLayer call without gradients.

/// These ops' mask is true, or nonzero, where a key is hidden.
Tensor mask_of_fused(const Node& n) {
  constexpr std::int64_t key_padding = 1;
  if (!n.has("mask")) return {};
  const Tensor mask = n["mask"] == 0;
  return n.integer("mask_type", 0) == key_padding ? expand_dims(mask, {1, 2}) : mask;
}

/// Gives the result and the attention weights. The inputs are [batch, length, size].
Tensors projected_attention(const Node& n, const Tensors& inputs, std::int64_t heads) {
  const Shape sizes(inputs.size(), n.integer("embed_dim"));
  const Tensors weights = split(n["qkv_weight"], sizes);
  const Tensors biases = split(n["qkv_bias"], sizes);
  Tensors parts;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    parts.push_back(
        transpose(unflatten(linear(inputs[i], weights[i], biases[i]), -1, {heads, -1}), 1, 2));
  const AttentionOptions options{.attn_mask = mask_of_fused(n)};
  const Tensor y = scaled_dot_product_attention(parts[0], parts[1], parts[2], options);
  return {linear(flatten(transpose(y, 1, 2), 2), n["proj_weight"], n["proj_bias"]),
          attention_weights(parts[0], parts[1], parts[2], options)};
}

Tensors multihead_attention(const Node& n) {
  Tensors results = projected_attention(n, {n[0], n[1], n[2]}, n.integer("num_head"));
  if (!n.flag("need_weights", true))
    return {results[0], zeros(n.wants(1) ? n.type(1).shape : Shape())};
  if (n.flag("average_attn_weights", true)) results[1] = mean(results[1], 1);
  return results;
}

Tensor encoder_layer(const Node& n) {
  const auto attend = [&](const Tensor& x) {
    return projected_attention(n, {x, x, x}, n.integer("num_heads")).front();
  };
  const auto feed_forward = [&](const Tensor& x) {
    const Tensor hidden = linear(x, n["ffn_weight_1"], n["ffn_bias_1"]);
    return linear(n.flag("use_gelu") ? gelu(hidden) : relu(hidden), n["ffn_weight_2"],
                  n["ffn_bias_2"]);
  };
  const auto residual = [&](const Tensor& x, const auto& block, const char* weight,
                            const char* bias) {
    const auto norm = [&](const Tensor& y) {
      return layer_norm(y, n[weight], n[bias], {.eps = n.real("eps")});
    };
    return n.flag("norm_first") ? x + block(norm(x)) : norm(x + block(x));
  };
  const Tensor x = residual(n[0], attend, "norm_weight_1", "norm_bias_1");
  return residual(x, feed_forward, "norm_weight_2", "norm_bias_2");
}

}  // namespace

Rules attention_rules() {
  return {
      {"scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu",
       dot_product_attention},
      {"_native_multi_head_attention", multihead_attention},
      {"_transformer_encoder_layer_fwd", encoder_layer},
  };
}

}  // namespace plait::torch
