// Added tokens, such as "<|im_start|>", are cut out of a text before the model sees it.
#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/normalizers.hpp"
#include "text/tokenizer/pre_tokenizers.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace plait::tokenizing {

struct AddedToken {
  std::string content;
  /// Whether decoding can skip it.
  bool is_special = false;
  /// Whether it is looked for in the normalized text, rather than the original.
  bool is_normalized = false;
  /// Whether it is ignored inside a word.
  bool is_single_word = false;
  /// Whether it swallows the whitespace on that side.
  bool strips_left = false;
  bool strips_right = false;
};

class AddedTokens {
 public:
  /// A token keeps its id in `vocabulary` if it has one, and otherwise gets the next free id.
  void add(AddedToken token, const Vocabulary& vocabulary, const Normalizer& normalizer);

  /// Appends the ids of the tokens in `piece` that are, or are not, normalized. Passes the text
  /// between them to `sink`, in order.
  void split(Piece piece, bool is_normalized, TokenIds& ids, const PieceSink& sink) const;

  /// no_token if `content` is absent.
  [[nodiscard]] TokenId id_of(std::string_view content) const;
  /// As it is looked for, so normalized if the token is.
  [[nodiscard]] std::optional<std::string_view> token_of(std::int64_t id) const;
  [[nodiscard]] bool is_special(std::string_view token) const { return specials_.contains(token); }
  /// One more than the highest id.
  [[nodiscard]] TokenId size() const { return tokens_.empty() ? 0 : tokens_.rbegin()->first + 1; }

 private:
  struct Matcher {
    Trie trie;
    /// Rules out most positions without a look at the trie.
    std::bitset<256> first_bytes;
  };

  [[nodiscard]] bool is_inside_word(std::string_view text, Range range) const;

  /// With the content as it is looked for.
  std::map<std::int64_t, AddedToken> tokens_;
  std::map<std::string, TokenId, std::less<>> ids_;
  std::set<std::string, std::less<>> specials_;
  Matcher original_;
  Matcher normalized_;
  std::size_t bytes_ = 0;
  /// Compiled for the first single-word token.
  Pattern word_char_;
};

}  // namespace plait::tokenizing
