// MultiheadAttention.
#include <limits>

#include "nn/modes.hpp"
#include "nn/support.hpp"
#include "ops/network/layers.hpp"
#include "ops/support.hpp"
#include "plait/nn/init.hpp"
#include "plait/nn/linear.hpp"
#include "plait/nn/transformer.hpp"

namespace plait::nn {
namespace {

constexpr std::string_view layer = "MultiheadAttention";

/// Whether x has this rank. If its rank is unknown, the answer is `usual`.
bool has_rank(const Tensor& x, int rank, bool usual) {
  return is_ranked(x) ? x.ndim() == rank : usual;
}

Tensor as_bias(const Tensor& mask, DType dtype) {
  if (is_integer(mask.dtype()))
    fail("{}: a mask must hold bools or floats, not {}", layer, to_string(mask.dtype()));
  if (is_floating(mask.dtype())) return mask;
  return where(mask, -std::numeric_limits<double>::infinity(), scalar_tensor(0, dtype));
}

/// Combines the masks into one, for scores of [batch, heads, queries, keys].
AttentionOptions options_for(const AttentionMasks& masks, const Tensor& heads,
                             std::int64_t num_heads) {
  Tensor total;
  if (masks.attn_mask.defined()) {
    total = as_bias(masks.attn_mask, heads.dtype());
    if (has_rank(total, 3, false) && has_rank(heads, 4, true))
      total = unflatten(total, 0, {-1, num_heads});
  }
  if (masks.key_padding_mask.defined()) {
    const Tensor keys = expand_dims(as_bias(masks.key_padding_mask, heads.dtype()), {-3, -2});
    total = total.defined() ? total + keys : keys;
  }
  return {.attn_mask = total, .is_causal = masks.is_causal};
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : Configurable(options), embed_dim_(embed_dim), num_heads_(num_heads) {
  const std::int64_t kdim = options.kdim.value_or(embed_dim);
  const std::int64_t vdim = options.vdim.value_or(embed_dim);
  check_positive(layer, "embed_dim", embed_dim);
  check_positive(layer, "num_heads", num_heads);
  check_positive(layer, "kdim", kdim);
  check_positive(layer, "vdim", vdim);
  set_options(options);
  if (embed_dim % num_heads != 0)
    fail("{}: {} heads must divide the embed_dim {}", layer, num_heads, embed_dim);

  const auto add = [this](const std::string& name, const Shape& shape) {
    return init::xavier_uniform_(register_parameter(name, zeros(shape)));
  };
  if (kdim == embed_dim && vdim == embed_dim) {
    in_proj_weight = add("in_proj_weight", {3 * embed_dim, embed_dim});
  } else {
    q_proj_weight = add("q_proj_weight", {embed_dim, embed_dim});
    k_proj_weight = add("k_proj_weight", {embed_dim, kdim});
    v_proj_weight = add("v_proj_weight", {embed_dim, vdim});
  }
  const auto out = register_module(
      "out_proj", std::make_shared<Linear>(embed_dim, embed_dim, LinearOptions{options.bias}));
  if (!options.bias) return;
  in_proj_bias = register_parameter("in_proj_bias", zeros(3 * embed_dim));
  init::zeros_(out->bias);
}

void MultiheadAttention::accept(MultiheadAttentionOptions& options) {
  const MultiheadAttentionOptions& current = get_options();
  options.kdim = options.kdim.value_or(embed_dim_);
  options.vdim = options.vdim.value_or(embed_dim_);
  check_probability(layer, "dropout", options.dropout);
  check_unchanged(layer, "bias", current.bias, options.bias);
  check_unchanged(layer, "kdim", current.kdim.value_or(embed_dim_), *options.kdim);
  check_unchanged(layer, "vdim", current.vdim.value_or(embed_dim_), *options.vdim);
}

Tensors MultiheadAttention::to_heads(const Tensors& inputs) const {
  const MultiheadAttentionOptions& options = get_options();
  const bool batched = has_rank(inputs[0], 3, true);
  for (const Tensor& x : inputs) {
    if (!has_rank(x, batched ? 3 : 2, true)) {
      fail("{}: query, key and value must all be [{}, size], or all lack the batch, but one is {}",
           layer, options.batch_first ? "batch, length" : "length, batch", to_string(x.shape()));
    }
  }
  const Shape thirds(3, embed_dim_);
  Tensors heads;
  const bool is_joined = options.kdim == embed_dim_ && options.vdim == embed_dim_;
  if (is_joined && same_node(inputs[0], inputs[1]) && same_node(inputs[0], inputs[2])) {
    heads = split(linear(inputs[0], in_proj_weight, in_proj_bias), thirds, -1);
  } else {
    const Tensors weights = is_joined ? split(in_proj_weight, thirds)
                                      : Tensors{q_proj_weight, k_proj_weight, v_proj_weight};
    const Tensors biases = in_proj_bias.defined() ? split(in_proj_bias, thirds) : Tensors(3);
    for (std::size_t i = 0; i < 3; ++i) heads.push_back(linear(inputs[i], weights[i], biases[i]));
  }
  for (Tensor& x : heads) {
    x = unflatten(x, -1, {num_heads_, embed_dim_ / num_heads_});
    x = batched && !options.batch_first ? permute_dims(x, {1, 2, 0, 3}) : transpose(x, -3, -2);
  }
  return heads;
}

Tensor MultiheadAttention::from_heads(const Tensor& heads) const {
  const bool length_first = has_rank(heads, 4, true) && !get_options().batch_first;
  return child("out_proj")(
      flatten(length_first ? permute_dims(heads, {2, 0, 1, 3}) : transpose(heads, -3, -2), -2));
}

Tensor MultiheadAttention::call(const Tensor& query, const Tensor& key, const Tensor& value,
                                const AttentionMasks& masks) const {
  const Tensors heads = to_heads({query, key, value});
  AttentionOptions options = options_for(masks, heads[0], num_heads_);
  const bool pinned = is_pinned(*this);
  options.dropout_p = pinned && !training() ? 0 : get_options().dropout;
  return from_heads(pinned ? scaled_dot_product_attention(heads[0], heads[1], heads[2], options)
                           : attention_layer(heads[0], heads[1], heads[2], options, training()));
}

AttentionResult MultiheadAttention::call_with_weights(const Tensor& query, const Tensor& key,
                                                      const Tensor& value,
                                                      const AttentionMasks& masks,
                                                      bool average_attn_weights) const {
  const Tensors heads = to_heads({query, key, value});
  Tensor weights =
      attention_weights(heads[0], heads[1], heads[2], options_for(masks, heads[0], num_heads_));
  if (const double p = get_options().dropout; p > 0) weights = dropout_in(*this, weights, p);
  return {from_heads(matmul(weights, heads[2])),
          average_attn_weights ? mean(weights, -3) : weights};
}

}  // namespace plait::nn
