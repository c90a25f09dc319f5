// The encoder of BERT, RoBERTa and DistilBERT, which differ mostly in the names of their tensors.
#pragma once

#include "nn/models/pretrained.hpp"

namespace plait::nn {

/// The names of a block's layers. Each follows `blocks`, and the block's number.
struct EncoderNames {
  std::string_view blocks;
  std::string_view query;
  std::string_view key;
  std::string_view value;
  std::string_view attention_output;
  std::string_view attention_norm;
  std::string_view up;
  std::string_view down;
  std::string_view output_norm;
};

struct EncoderConfig {
  /// It starts the name of every tensor.
  std::string prefix{};
  EncoderNames names{};
  std::int64_t vocabulary = 0;
  std::int64_t positions = 0;
  /// 0 if the model ignores them.
  std::int64_t token_types = 0;
  std::int64_t width = 0;
  std::int64_t feed_forward_width = 0;
  std::int64_t heads = 0;
  std::int64_t layers = 0;
  double norm_eps = 0;
  Activation activation = nullptr;
  /// RoBERTa gives this token its own id as a position, and counts the others from there.
  std::optional<std::int64_t> pad_token{};
};

class PretrainedNorm {
 public:
  PretrainedNorm(PretrainedWeights& weights, const std::string& name, const EncoderConfig& config);
  Tensor operator()(const Tensor& x) const;

 private:
  Tensor weight_;
  Tensor bias_;
  double eps_;
};

class Encoder {
 public:
  Encoder(EncoderConfig config, PretrainedWeights& weights);

  /// The last hidden state. Each argument is [batch, length].
  Tensor operator()(const Tensor& ids, const Tensor& mask, const Tensor& token_types) const;

  /// A masked language model's output layer may share this.
  [[nodiscard]] const Projections& embedding() const { return embedding_; }

 private:
  struct Block {
    Projections query_key_value;
    Projections attention_output;
    PretrainedNorm attention_norm;
    Projections up;
    Projections down;
    PretrainedNorm output_norm;
  };

  [[nodiscard]] Tensor embed(const Tensor& ids, const Tensor& token_types) const;

  EncoderConfig config_;
  Projections embedding_;
  Projections positions_;
  std::optional<Projections> token_types_;
  PretrainedNorm embedding_norm_;
  std::vector<Block> blocks_;
};

}  // namespace plait::nn
