#pragma once

#include <cstdint>
#include <optional>

#include "plait/module.hpp"

namespace plait::nn {

struct LinearOptions {
  bool bias = true;
};

class Linear : public Module {
 public:
  /// It is lazy without `in_features`.
  Linear(std::optional<std::int64_t> in_features, std::int64_t out_features,
         const LinearOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

  [[nodiscard]] std::int64_t in_features() const { return weight.shape(1); }
  [[nodiscard]] std::int64_t out_features() const { return weight.shape(0); }

  /// [out_features, in_features]
  Tensor weight;
  Tensor bias;
};

struct LazyLinear : Linear {
  explicit LazyLinear(std::int64_t out_features, const LinearOptions& options = {})
      : Linear(std::nullopt, out_features, options) {}
};

struct EmbeddingOptions {
  /// A row that starts as zeros, and gets no gradient.
  std::optional<std::int64_t> padding_idx{};
};

class Embedding : public Module {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            const EmbeddingOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& indices) const override;

  /// [num_embeddings, embedding_dim]
  Tensor weight;

 private:
  EmbeddingOptions options_;
};

}  // namespace plait::nn
