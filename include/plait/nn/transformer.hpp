// Attention layers and transformers. Sequences are [length, batch, size], or [batch, length, size]
// with `batch_first`, or have no batch axis.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "plait/elementwise.hpp"
#include "plait/nn/options.hpp"

namespace plait::nn {

/// A float mask is added to the scores. In a bool mask, true hides the key, as in PyTorch's layers
/// and unlike in AttentionOptions. A query whose keys are all hidden gives zeros.
struct AttentionMasks {
  /// [queries, keys], or [batch · heads, queries, keys]
  Tensor attn_mask{};
  /// [batch, keys]
  Tensor key_padding_mask{};
  /// Hides the keys after a query's own position. It needs no `attn_mask`.
  bool is_causal = false;
};

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  /// The size of a key. The default is `embed_dim`.
  std::optional<std::int64_t> kdim{};
  /// The size of a value. The default is `embed_dim`.
  std::optional<std::int64_t> vdim{};
  bool batch_first = false;
};

struct AttentionResult {
  Tensor output;
  /// The attention weights: [batch, heads, queries, keys], or their mean over the heads.
  Tensor weights;
};

class MultiheadAttention : public Configurable<MultiheadAttentionOptions> {
 public:
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});

  [[nodiscard]] Tensor call(const Tensor& query, const Tensor& key, const Tensor& value,
                            const AttentionMasks& masks = {}) const;
  /// As call(), but also returns the attention weights, which takes more time and memory.
  [[nodiscard]] AttentionResult call_with_weights(const Tensor& query, const Tensor& key,
                                                  const Tensor& value,
                                                  const AttentionMasks& masks = {},
                                                  bool average_attn_weights = true) const;
  /// Self-attention.
  [[nodiscard]] Tensor forward(const Tensor& x) const override { return call(x, x, x); }

  [[nodiscard]] std::int64_t embed_dim() const { return embed_dim_; }
  [[nodiscard]] std::int64_t num_heads() const { return num_heads_; }

  /// The projections of query, key and value together, if all three have the size `embed_dim`.
  /// Otherwise the next three weights hold them separately.
  Tensor in_proj_weight;
  Tensor q_proj_weight;
  Tensor k_proj_weight;
  Tensor v_proj_weight;
  Tensor in_proj_bias;

 private:
  void accept(MultiheadAttentionOptions& options) final;
  /// Query, key and value, each projected to [batch, heads, length, size].
  [[nodiscard]] Tensors to_heads(const Tensors& inputs) const;
  [[nodiscard]] Tensor from_heads(const Tensor& heads) const;

  std::int64_t embed_dim_;
  std::int64_t num_heads_;
};

struct TransformerLayerOptions {
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::function<Tensor(const Tensor&)> activation = relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  /// Normalises before each attention and feed-forward block, rather than after its residual sum.
  bool norm_first = false;
  bool bias = true;
};

/// The base of encoder and decoder layers. set_options() can change only `activation` and
/// `norm_first`, since the other options were passed to the child modules.
class TransformerLayer : public Configurable<TransformerLayerOptions> {
 public:
  const std::int64_t d_model;
  const std::int64_t nhead;
  const TransformerLayerOptions& options = get_options();

 protected:
  TransformerLayer(std::int64_t d_model, std::int64_t nhead, TransformerLayerOptions options,
                   bool decodes);
  /// An attention block. Blocks are numbered from 1: in the first, x attends to itself, and in the
  /// second to `memory`.
  [[nodiscard]] Tensor attend(int block, const Tensor& x, const Tensor& memory,
                              const AttentionMasks& masks) const;
  [[nodiscard]] Tensor feed_forward(int block, const Tensor& x) const;

 private:
  void accept(TransformerLayerOptions& given) final;
  [[nodiscard]] Tensor residual(int block, const Tensor& x,
                                const std::function<Tensor(const Tensor&)>& branch) const;
};

/// Self-attention, followed by a feed-forward block.
class TransformerEncoderLayer : public TransformerLayer {
 public:
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& options = {})
      : TransformerLayer(d_model, nhead, options, false) {}
  [[nodiscard]] Tensor call(const Tensor& src, const AttentionMasks& masks = {}) const;
  [[nodiscard]] Tensor forward(const Tensor& src) const override { return call(src); }
};

/// Self-attention, attention to `memory`, and then a feed-forward block.
class TransformerDecoderLayer : public TransformerLayer {
 public:
  TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& options = {})
      : TransformerLayer(d_model, nhead, options, true) {}
  [[nodiscard]] Tensor call(const Tensor& tgt, const Tensor& memory,
                            const AttentionMasks& tgt_masks = {},
                            const AttentionMasks& memory_masks = {}) const;
};

/// A stack of `num_layers` copies of a layer, which start with its options and weights, followed by
/// `norm` if one is given. Throws for a layer that it cannot copy: an instance of a derived class,
/// or one with different children.
class TransformerEncoder : public Module {
 public:
  TransformerEncoder(const TransformerEncoderLayer& encoder_layer, std::int64_t num_layers,
                     const std::shared_ptr<Module>& norm = {});
  [[nodiscard]] Tensor call(const Tensor& src, const AttentionMasks& masks = {}) const;
  [[nodiscard]] Tensor forward(const Tensor& src) const override { return call(src); }
};

/// As TransformerEncoder, for decoder layers.
class TransformerDecoder : public Module {
 public:
  TransformerDecoder(const TransformerDecoderLayer& decoder_layer, std::int64_t num_layers,
                     const std::shared_ptr<Module>& norm = {});
  [[nodiscard]] Tensor call(const Tensor& tgt, const Tensor& memory,
                            const AttentionMasks& tgt_masks = {},
                            const AttentionMasks& memory_masks = {}) const;
};

}  // namespace plait::nn
