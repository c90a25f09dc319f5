#include "nn/models/decoder.hpp"

#include "ops/network/grouped_attention.hpp"
#include "ops/network/layers.hpp"
#include "ops/network/rotary.hpp"
#include "ops/shape/sizes.hpp"

namespace plait::nn {

Decoder::Decoder(DecoderConfig config, PretrainedWeights& weights, DType dtype)
    : config_(std::move(config)),
      dtype_(dtype),
      embedding_(weights.projections({{"model.embed_tokens", config_.vocabulary}}, config_.width)) {
  if (config_.heads % config_.key_heads != 0)
    fail("its {} heads cannot share {} heads of keys", config_.heads, config_.key_heads);
  if (config_.head_size % 2 != 0) fail("its heads have the odd size {}", config_.head_size);
  while (blocks_.size() < config_.windows.size())
    blocks_.push_back(take_block(weights, blocks_.size()));
  final_norm_ = weights.parameter("model.norm.weight", {config_.width});
  output_ = config_.ties_embedding && !weights.has("lm_head.weight")
                ? embedding_
                : weights.projections({{"lm_head", config_.vocabulary}}, config_.width);
}

Decoder::Block Decoder::take_block(PretrainedWeights& weights, std::size_t layer) const {
  const std::string prefix = fmt::format("model.layers.{}.", layer);
  const std::string attention = prefix + "self_attn.";
  const std::string mlp = prefix + "mlp.";
  const std::int64_t width = config_.width;
  const std::int64_t inner = config_.feed_forward_width;
  const std::int64_t queries = config_.heads * config_.head_size;
  const std::int64_t keys = config_.key_heads * config_.head_size;
  const auto head_norm = [&](const std::string& name) {
    return weights.has(name) ? weights.parameter(name, {config_.head_size}) : Tensor();
  };
  return {weights.parameter(prefix + "input_layernorm.weight", {width}),
          weights.projections({{attention + "q_proj", queries},
                               {attention + "k_proj", keys},
                               {attention + "v_proj", keys}},
                              width),
          head_norm(attention + "q_norm.weight"),
          head_norm(attention + "k_norm.weight"),
          weights.projections({{attention + "o_proj", width}}, queries),
          weights.parameter(prefix + "post_attention_layernorm.weight", {width}),
          weights.projections({{mlp + "gate_proj", inner}, {mlp + "up_proj", inner}}, width),
          weights.projections({{mlp + "down_proj", width}}, inner),
          config_.windows[layer]};
}

Tensor Decoder::normalized(const Tensor& x, const Tensor& weight) const {
  return weight.defined() ? rms_norm(x, astype(weight, dtype_), {.eps = config_.norm_eps}) : x;
}

Tensor Decoder::attend(const Block& block, const Tensor& x, const Context& context,
                       std::span<Tensor> cache) const {
  const auto heads_of = [&](const Tensor& y, std::int64_t count, const Tensor& norm) {
    return transpose(normalized(unflatten(y, -1, {count, config_.head_size}), norm), 1, 2);
  };
  const auto rotated = [&](const Tensor& y) {
    return rotary_embedding(y, context.cosines, context.sines, {.size = config_.head_size});
  };
  const Tensors parts = block.query_key_value.all(x);
  const Tensor query = rotated(heads_of(parts[0], config_.heads, block.query_norm));
  Tensor key = rotated(heads_of(parts[1], config_.key_heads, block.key_norm));
  Tensor value = heads_of(parts[2], config_.key_heads, {});
  GroupedAttentionOptions options{{.attn_mask = context.visible, .is_causal = true}};
  options.left_window = block.window - 1;
  if (!cache.empty()) {
    key = cache[0] = concat({cache[0], key}, 2);
    value = cache[1] = concat({cache[1], value}, 2);
    options.query_offset = -1;
  }
  const Tensor attended = grouped_attention(query, key, value, options);
  return block.attention_output(flatten(transpose(attended, 1, 2), 2));
}

Tensor Decoder::operator()(const Tensor& ids, const Tensor& mask, std::span<Tensor> caches) const {
  // Padding counts as positions too. Attention depends only on their differences.
  Tensor positions = arange(extent(ids, 1));
  if (!caches.empty()) positions = positions + extent(caches[0], 2);
  const Tensor angles =
      reshape(astype(positions, DType::float32), {1, -1, 1}) * tensor(config_.rope.angles);
  const auto table = [&](const Tensor& x) { return astype(x * config_.rope.amplitude, dtype_); };
  const Context context{table(cos(angles)), table(sin(angles)),
                        mask.defined() ? expand_dims(expand_dims(mask != 0, 1), 1) : Tensor()};

  Tensor x = embedding_.embed(ids, dtype_);
  for (const Block& block : blocks_) {
    const std::span<Tensor> cache = caches.first(caches.empty() ? 0 : 2);
    caches = caches.subspan(cache.size());
    x = x + attend(block, normalized(x, block.attention_norm), context, cache);
    const Tensors parts = block.gate_and_up.all(normalized(x, block.feed_forward_norm));
    x = x + block.down(config_.activation(parts[0]) * parts[1]);
  }
  return astype(output_(normalized(x, final_norm_)), DType::float32);
}

}  // namespace plait::nn
