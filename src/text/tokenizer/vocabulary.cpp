#include "text/tokenizer/vocabulary.hpp"

#include <array>

#include "text/tokenizer/limits.hpp"

namespace plait::tokenizing {

std::pair<std::uint64_t, TokenId> Vocabulary::locate(std::string_view token) const {
  // The shift avoids the table's reserved key. Tokens with equal hashes take consecutive keys.
  for (std::uint64_t key = std::hash<std::string_view>()(token) >> 1;; ++key) {
    const TokenId* id = ids_.find(key);
    if (id == nullptr) return {key, no_token};
    if (token_of(*id) == token) return {key, *id};
  }
}

void Vocabulary::add(std::string_view token, std::uint64_t id) {
  check_token(token, id, text_.size() + token.size());
  if (id >= entries_.size()) entries_.resize(id + 1);
  if (entries_[id].size >= 0) {
    fail("the tokens \"{}\" and \"{}\" both have the id {}", *token_of(id), token, id);
  }
  entries_[id] = {static_cast<std::uint32_t>(text_.size()),
                  static_cast<std::int32_t>(token.size())};
  text_ += token;
  ids_[locate(token).first] = static_cast<TokenId>(id);
}

TokenId Vocabulary::id_of(std::string_view token) const { return locate(token).second; }

std::optional<std::string_view> Vocabulary::token_of(std::int64_t id) const {
  if (id < 0 || id >= size() || entries_[id].size < 0) return std::nullopt;
  return std::string_view(text_.data() + entries_[id].offset, entries_[id].size);
}

bool Vocabulary::spell_in_bytes(std::string_view bytes, TokenIds& ids) const {
  constexpr std::string_view digits = "0123456789ABCDEF";
  const std::size_t original_size = ids.size();
  for (const unsigned char byte : bytes) {
    const std::array token{'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'};
    ids.push_back(id_of({token.data(), token.size()}));
    if (ids.back() == no_token) {
      ids.resize(original_size);
      return false;
    }
  }
  return true;
}

void Trie::add(std::string_view token, TokenId id) {
  Node* node = nullptr;
  for (const unsigned char byte : token) {
    node = &children_[pair_key(node == nullptr ? 0 : node->index, byte)];
    if (node->index == 0) node->index = ++nodes_;
  }
  if (node != nullptr) node->id = id;
}

}  // namespace plait::tokenizing
