#include "nn/models/encoder.hpp"

#include "ops/network/layers.hpp"
#include "ops/shape/sizes.hpp"
#include "plait/functional.hpp"

namespace plait::nn {
namespace {

Projections embedding_table(PretrainedWeights& weights, const EncoderConfig& config,
                            std::string_view kind, std::int64_t rows) {
  return weights.projections(
      {{fmt::format("{}embeddings.{}_embeddings", config.prefix, kind), rows}}, config.width);
}

}  // namespace

// The first models kept TensorFlow's names.
PretrainedNorm::PretrainedNorm(PretrainedWeights& weights, const std::string& name,
                               const EncoderConfig& config)
    : weight_(weights.parameter(name + (weights.has(name + ".gamma") ? ".gamma" : ".weight"),
                                {config.width})),
      bias_(weights.parameter(name + (weights.has(name + ".beta") ? ".beta" : ".bias"),
                              {config.width})),
      eps_(config.norm_eps) {}

Tensor PretrainedNorm::operator()(const Tensor& x) const {
  return layer_norm(x, astype(weight_, x.dtype()), astype(bias_, x.dtype()), {.eps = eps_});
}

Encoder::Encoder(EncoderConfig config, PretrainedWeights& weights)
    : config_(std::move(config)),
      embedding_(embedding_table(weights, config_, "word", config_.vocabulary)),
      positions_(embedding_table(weights, config_, "position", config_.positions)),
      embedding_norm_(weights, config_.prefix + "embeddings.LayerNorm", config_) {
  const std::int64_t width = config_.width;
  if (width % config_.heads != 0)
    fail("its {} heads do not divide its width of {}", config_.heads, width);
  if (config_.token_types > 0)
    token_types_ = embedding_table(weights, config_, "token_type", config_.token_types);
  const EncoderNames& names = config_.names;
  while (std::ssize(blocks_) < config_.layers) {
    const auto named = [&](std::string_view name) {
      return fmt::format("{}{}.{}.{}", config_.prefix, names.blocks, blocks_.size(), name);
    };
    blocks_.push_back(
        {weights.projections(
             {{named(names.query), width}, {named(names.key), width}, {named(names.value), width}},
             width),
         weights.projections({{named(names.attention_output), width}}, width),
         {weights, named(names.attention_norm), config_},
         weights.projections({{named(names.up), config_.feed_forward_width}}, width),
         weights.projections({{named(names.down), width}}, config_.feed_forward_width),
         {weights, named(names.output_norm), config_}});
  }
}

Tensor Encoder::embed(const Tensor& ids, const Tensor& token_types) const {
  Tensor x = embedding_.embed(ids, DType::float32);
  if (token_types_) x = x + token_types_->embed(token_types, DType::float32);
  if (!config_.pad_token)
    return x + positions_.embed(reshape(arange(extent(ids, 1)), {-1}), DType::float32);
  const Tensor counts = astype(ids != *config_.pad_token, DType::int64);
  return x + positions_.embed((cumulative_sum(counts, 1) * counts) + *config_.pad_token,
                              DType::float32);
}

Tensor Encoder::operator()(const Tensor& ids, const Tensor& mask, const Tensor& token_types) const {
  const Tensor visible = expand_dims(expand_dims(mask != 0, 1), 1);
  Tensor x = embedding_norm_(embed(ids, token_types));
  for (const Block& block : blocks_) {
    Tensors parts = block.query_key_value.all(x);
    for (Tensor& part : parts)
      part = transpose(unflatten(part, -1, {config_.heads, config_.width / config_.heads}), 1, 2);
    const Tensor attended =
        scaled_dot_product_attention(parts[0], parts[1], parts[2], {.attn_mask = visible});
    x = block.attention_norm(block.attention_output(flatten(transpose(attended, 1, 2), 2)) + x);
    x = block.output_norm(block.down(config_.activation(block.up(x))) + x);
  }
  return x;
}

}  // namespace plait::nn
