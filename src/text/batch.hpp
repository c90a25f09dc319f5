// The loop of generation for one batch: feed the decoder, sample, and hand out tokens until each
// row has ended.
#pragma once

#include <deque>

#include "text/decoding.hpp"
#include "text/sampler.hpp"

namespace plait {

/// What a KeyValueCache holds.
struct CachedText {
  std::string model;
  /// `decoding` starts with these. It may have been fed more.
  TokenIds tokens;
  std::optional<Decoding> decoding;
};

struct DecoderStart;

class BatchGenerator {
 public:
  /// `indices` has the index of each row's prompt in the call. Each row of `start` already has
  /// `generated` new tokens.
  BatchGenerator(const Model& model, const LanguageModel& language, const DecoderStart& start,
                 std::vector<std::int64_t> indices, std::int64_t generated,
                 const GenerateOptions& options);

  /// Skips the tokens that `cache` has read, and keeps it up to date from now on.
  void resume(std::shared_ptr<CachedText> cache, const Model& model);
  /// Empty once each row has ended, or the longest has filled the context.
  std::optional<TokenStream::Token> next();

  /// The number of new tokens in a row that has not met a stop token.
  [[nodiscard]] std::int64_t generated() const { return count_; }
  /// The prompts that have not met a stop token.
  [[nodiscard]] std::vector<std::int64_t> unfinished() const;

 private:
  void remember();
  void decode();
  bool speculate();
  void accept(const TokenIds& column);

  std::vector<std::int64_t> indices_;
  TokenIds stop_tokens_;
  std::int64_t lookup_;
  Sampler sampler_;
  Decoding decoding_;
  /// What the decoder reads next: the prompts, and from then on the last token of each row.
  Tensor unfed_;
  bool is_on_gpu_;
  std::vector<bool> has_ended_;
  std::int64_t most_tokens_;
  std::int64_t count_;
  std::deque<TokenStream::Token> ready_;
  /// The tokens of the first row, its prompt included. An encoder's input is a source of guesses
  /// too, and comes before them.
  TokenIds text_;
  std::shared_ptr<CachedText> cache_;
  std::string model_;
};

}  // namespace plait
