// The decoder of Llama, Mistral, Qwen2 and Qwen3. Its tensors have the names that transformers
// gives them. Biases, and the norms of queries and keys, are used where the weights have them.
#pragma once

#include <span>

#include "nn/models/pretrained.hpp"
#include "nn/models/rope.hpp"

namespace plait::nn {

struct DecoderConfig {
  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t feed_forward_width = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_size = 0;
  double norm_eps = 0;
  Activation activation = nullptr;
  RopeFrequencies rope{};
  /// For each layer, how many tokens a query sees, its own included. 0 means all.
  std::vector<std::int64_t> windows{};
  /// Whether the embedding may serve as the output layer.
  bool ties_embedding = false;
};

class Decoder {
 public:
  /// It computes in `dtype`, which is also that of its caches.
  Decoder(DecoderConfig config, PretrainedWeights& weights, DType dtype);

  /// The logits of `ids`, which are [batch, length]. `caches` is empty, or has the keys and the
  /// values of each layer, to which those of `ids` are appended. `mask` is optional, and has a
  /// column for each token, past ones included.
  Tensor operator()(const Tensor& ids, const Tensor& mask, std::span<Tensor> caches) const;

 private:
  struct Block {
    Tensor attention_norm;
    Projections query_key_value;
    Tensor query_norm;
    Tensor key_norm;
    Projections attention_output;
    Tensor feed_forward_norm;
    Projections gate_and_up;
    Projections down;
    std::int64_t window;
  };
  /// What all layers of one call share.
  struct Context {
    Tensor cosines;
    Tensor sines;
    Tensor visible;
  };

  [[nodiscard]] Block take_block(PretrainedWeights& weights, std::size_t layer) const;
  [[nodiscard]] Tensor normalized(const Tensor& x, const Tensor& weight) const;
  [[nodiscard]] Tensor attend(const Block& block, const Tensor& x, const Context& context,
                              std::span<Tensor> cache) const;

  DecoderConfig config_;
  DType dtype_;
  Projections embedding_;
  std::vector<Block> blocks_;
  Tensor final_norm_;
  Projections output_;
};

}  // namespace plait::nn
