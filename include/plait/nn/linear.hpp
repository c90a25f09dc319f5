#pragma once

#include <cstdint>
#include <optional>

#include "plait/nn/options.hpp"

namespace plait::nn {

struct LinearOptions {
  bool bias = true;
};

/// linear() as a layer: x · weightᵀ + bias.
class Linear : public Module {
 public:
  /// Without `in_features`, the layer is lazy.
  Linear(std::optional<std::int64_t> in_features, std::int64_t out_features,
         const LinearOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

  [[nodiscard]] std::int64_t in_features() const { return weight.shape(1); }
  [[nodiscard]] std::int64_t out_features() const { return weight.shape(0); }

  /// [out_features, in_features]
  Tensor weight;
  Tensor bias;
};

/// A Linear that takes `in_features` from its first input.
struct LazyLinear : Linear {
  explicit LazyLinear(std::int64_t out_features, const LinearOptions& options = {})
      : Linear(std::nullopt, out_features, options) {}
};

struct EmbeddingOptions {
  /// A row that starts as zeros, and gets no gradient.
  std::optional<std::int64_t> padding_idx{};
};

/// embedding() as a layer: a table of vectors, looked up by index.
class Embedding : public Configurable<EmbeddingOptions> {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            const EmbeddingOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& indices) const override;

  [[nodiscard]] std::int64_t num_embeddings() const { return weight.shape(0); }
  [[nodiscard]] std::int64_t embedding_dim() const { return weight.shape(1); }

  /// [num_embeddings, embedding_dim]
  Tensor weight;

 private:
  void accept(EmbeddingOptions& options) final;
};

}  // namespace plait::nn
