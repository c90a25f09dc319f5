#include "text/tokenizer/pipeline.hpp"

namespace plait::tokenizing {
namespace {

/// In `tokenizers`, no piece counts as the text's first once its first character is removed. Steps
/// do not track offsets here, so this tries that character before a letter.
bool removes_first_char(const Normalizer& normalizer, std::string_view text) {
  const std::string probe = std::string(text.substr(0, char_size(text[0]))) + "a";
  return normalize(normalizer, probe) == normalize(normalizer, "a");
}

}  // namespace

std::optional<std::int64_t> Pipeline::id_of(std::string_view token) const {
  TokenId id = added_tokens.id_of(token);
  if (id == no_token) id = vocabulary->id_of(token);
  return id == no_token ? std::nullopt : std::optional(id);
}

std::optional<std::string_view> Pipeline::token_of(std::int64_t id) const {
  const std::optional<std::string_view> added = added_tokens.token_of(id);
  return added ? added : vocabulary->token_of(id);
}

std::optional<std::int64_t> Pipeline::id_of_role(const std::string& role) const {
  const auto found = special_tokens.find(role);
  return found == special_tokens.end() ? std::nullopt : id_of(found->second);
}

TokenIds Pipeline::tokenize(std::string_view text) const {
  if (const std::size_t valid = valid_prefix(text); valid < text.size()) {
    fail("the text is not valid UTF-8: no character starts at byte {}, which is 0x{:02X}", valid,
         static_cast<std::uint8_t>(text[valid]));
  }
  TokenIds ids;
  const PieceSink take_word = [&](Piece word) { model(word.text, ids); };
  const PieceSink take_normalized = [&](Piece piece) {
    pre_tokenize(pre_tokenizer, piece, take_word);
  };
  added_tokens.split({text, true}, false, ids, [&](Piece piece) {
    const std::string normalized = normalize(normalizer, piece.text);
    const bool is_first = piece.is_first && !removes_first_char(normalizer, piece.text);
    added_tokens.split({normalized, is_first}, true, ids, take_normalized);
  });
  return ids;
}

}  // namespace plait::tokenizing
