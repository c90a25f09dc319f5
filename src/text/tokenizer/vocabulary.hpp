// Tokens and their ids: by whole token, and by prefix.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/hash_table.hpp"

namespace plait::tokenizing {

using TokenId = std::int32_t;
using TokenIds = std::vector<TokenId>;
inline constexpr TokenId no_token = -1;

class Vocabulary {
 public:
  /// If a token is added twice, id_of() gives its last id. Throws beyond the limits.
  void add(std::string_view token, std::uint64_t id);
  /// no_token if `token` is absent.
  [[nodiscard]] TokenId id_of(std::string_view token) const;
  [[nodiscard]] std::optional<std::string_view> token_of(std::int64_t id) const;
  /// One more than the highest id. Lower ids may be unused.
  [[nodiscard]] TokenId size() const { return static_cast<TokenId>(entries_.size()); }
  /// Appends the ids of "<0x41>" and its like for each of `bytes`. If one is absent, appends
  /// nothing and returns false.
  bool spell_in_bytes(std::string_view bytes, TokenIds& ids) const;

 private:
  struct Entry {
    std::uint32_t offset = 0;
    /// Negative for an unused id.
    std::int32_t size = -1;
  };

  /// The key under which `token` is stored or would be, and its id or no_token.
  [[nodiscard]] std::pair<std::uint64_t, TokenId> locate(std::string_view token) const;

  /// All tokens, end to end.
  std::string text_;
  std::vector<Entry> entries_;
  HashTable<TokenId> ids_;
};

/// Finds the tokens that a text starts with.
class Trie {
 public:
  void add(std::string_view token, TokenId id);

  /// Calls visit(length, id) for each token that is a prefix of `text`, the shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    std::uint32_t parent = 0;
    for (std::size_t i = 0; i < text.size(); ++i) {
      const Node* node = children_.find(pair_key(parent, static_cast<std::uint8_t>(text[i])));
      if (node == nullptr) return;
      if (node->id != no_token) visit(i + 1, node->id);
      parent = node->index;
    }
  }

  struct Match {
    std::size_t length = 0;
    TokenId id = no_token;
  };
  [[nodiscard]] Match longest_prefix(std::string_view text) const {
    Match longest;
    for_each_prefix(text, [&](std::size_t length, TokenId id) { longest = {length, id}; });
    return longest;
  }

  [[nodiscard]] bool empty() const { return nodes_ == 0; }

 private:
  struct Node {
    /// The root is 0.
    std::uint32_t index = 0;
    TokenId id = no_token;
  };

  /// By the parent's index and the next byte.
  HashTable<Node> children_;
  std::uint32_t nodes_ = 0;
};

}  // namespace plait::tokenizing
