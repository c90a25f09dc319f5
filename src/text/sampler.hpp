// Choosing tokens from logits, in one Plan on the logits' device.
#pragma once

#include <random>

#include "plait/generation.hpp"

namespace plait {

/// The options, with a seed from the global RNG if they sample and have none. Throws for an option
/// of sampling that is out of range.
GenerateOptions with_seed(GenerateOptions options);

class Sampler {
 public:
  struct Choice {
    Tensor ids;
    /// The same, but -1 where the logits were no distribution. A decoder must not be fed those.
    Tensor checked;
  };

  /// `histories` has the tokens so far in each row, and `indices` the index of its prompt.
  /// `options` is from with_seed().
  Sampler(Model model, const GenerateOptions& options, std::vector<TokenIds> histories,
          const std::vector<std::int64_t>& indices);

  /// The token that follows each of `fed`, whose logits are [batch, count, vocabulary]. The first
  /// is new token number `index`. That and its prompt decide a token's random number, so it does
  /// not matter how many are sampled at once.
  Choice sample(const Tensor& logits, const Tensor& fed, std::int64_t index);
  /// Only this many of the last call's `fed` are part of the history.
  void keep(std::int64_t count) { kept_ = count; }

 private:
  /// What decides the graph.
  struct Form {
    bool is_greedy;
    bool has_nucleus;
    bool has_penalty;
    bool has_bias;
    std::int64_t top_k;
  };

  static Tensors choose(const Form& form, const Tensors& inputs);
  Tensor uniform_numbers(std::int64_t first, std::int64_t count);
  [[nodiscard]] Tensor seen_tokens(std::int64_t vocabulary) const;
  Tensor bias(std::int64_t vocabulary, std::int64_t index);

  Model model_;
  GenerationConfig config_;
  std::vector<TokenIds> histories_;
  Form form_{};
  /// The temperature, top-p and the penalty.
  Tensor settings_;
  std::vector<std::mt19937_64> generators_;
  /// For each new token, a number for each row.
  std::vector<float> draws_;
  /// [batch, count, vocabulary]: the tokens up to each of the last call's `fed`.
  Tensor seen_;
  std::int64_t kept_ = 0;
  Tensor later_bias_;
};

}  // namespace plait
