// A tokenizer's model turns one word into ids.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/support/fail.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace plait::tokenizing {

/// Appends the ids of a word, which is valid UTF-8 and not empty.
using WordModel = std::function<void(std::string_view word, TokenIds& ids)>;
using SharedVocabulary = std::shared_ptr<const Vocabulary>;

/// The id of the unknown token. Throws if there is none, since `text` then has no ids.
inline TokenId unknown_id(TokenId id, std::string_view text) {
  if (id == no_token) fail("the vocabulary lacks \"{:.40}\", and has no unknown token", text);
  return id;
}

struct BpeMerge {
  /// The lowest rank is merged first, and among equals the leftmost.
  std::uint32_t rank = 0;
  TokenId result = no_token;
};
/// By the pair_key() of the two ids.
using BpeMerges = HashTable<BpeMerge>;

struct BpeOptions {
  /// Without one, unknown characters are dropped.
  std::optional<std::string> unk_token{};
  /// On every token but a word's first.
  std::string prefix{};
  /// On a word's last token.
  std::string suffix{};
  /// Whether a run of unknown characters is one unknown token.
  bool fuse_unk = false;
  /// Whether an unknown character is spelled in tokens such as "<0xE2>".
  bool byte_fallback = false;
  /// Whether a word that is in the vocabulary is that token, whatever the merges would give.
  bool ignore_merges = false;
};
WordModel bpe_model(SharedVocabulary vocabulary, BpeMerges merges, BpeOptions options);
/// Adds the merge of two tokens. Throws unless they and their result are in the vocabulary.
void add_merge(BpeMerges& merges, const Vocabulary& vocabulary, std::string_view left,
               std::string_view right, std::uint32_t rank, std::string_view prefix = {});
/// The two halves of a merge that is written as "left right".
std::pair<std::string_view, std::string_view> split_merge(std::string_view merge);

struct WordPieceOptions {
  TokenId unk_id = no_token;
  /// On every token but a word's first.
  std::string prefix = "##";
  /// A word of more characters is unknown.
  std::size_t most_chars = 100;
};
WordModel wordpiece_model(const Vocabulary& vocabulary, const WordPieceOptions& options);

struct UnigramOptions {
  TokenId unk_id = no_token;
  bool byte_fallback = false;
};
/// `scores` has a log probability for each id.
WordModel unigram_model(SharedVocabulary vocabulary, std::vector<double> scores,
                        const UnigramOptions& options);

/// Each word is one token.
WordModel word_level_model(SharedVocabulary vocabulary, TokenId unk_id);

}  // namespace plait::tokenizing
