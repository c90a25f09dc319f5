// Linear and Embedding.
#include "plait/nn/linear.hpp"

#include "nn/support.hpp"
#include "plait/functional.hpp"
#include "plait/manipulation.hpp"
#include "plait/random.hpp"

namespace plait::nn {

Linear::Linear(std::optional<std::int64_t> in_features, std::int64_t out_features,
               const LinearOptions& options) {
  check_positive("Linear", "in_features", in_features.value_or(1));
  check_positive("Linear", "out_features", out_features);
  weight = register_parameter("weight", unsized_variable({out_features, unknown_dim}, true));
  if (options.bias) bias = register_parameter("bias", zeros(out_features));
  if (in_features) draw_weights(weight, bias, *in_features);
}

Tensor Linear::forward(const Tensor& x) const {
  if (is_unsized(weight)) draw_weights(weight, bias, size_to_infer("LazyLinear", x, -1));
  return linear(x, weight, bias);
}

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const EmbeddingOptions& options)
    : Configurable(options) {
  check_positive("Embedding", "num_embeddings", num_embeddings);
  check_positive("Embedding", "embedding_dim", embedding_dim);
  weight = register_parameter("weight", randn({num_embeddings, embedding_dim}));
  set_options(options);
  if (const auto row = get_options().padding_idx)
    weight.assign(put_along_axis(weight.detach(), full({1, 1}, *row), zeros({1, 1}), 0));
}

void Embedding::accept(EmbeddingOptions& options) {
  if (!options.padding_idx) return;
  std::int64_t& row = *options.padding_idx;
  if (row < -num_embeddings() || row >= num_embeddings())
    fail("Embedding: padding_idx {} is out of range for {} embeddings", row, num_embeddings());
  if (row < 0) row += num_embeddings();
}

Tensor Embedding::forward(const Tensor& indices) const {
  return embedding(indices, weight, get_options().padding_idx);
}

}  // namespace plait::nn
