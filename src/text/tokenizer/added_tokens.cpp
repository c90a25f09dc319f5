#include "text/tokenizer/added_tokens.hpp"

#include "text/tokenizer/limits.hpp"

namespace plait::tokenizing {

void AddedTokens::add(AddedToken token, const Vocabulary& vocabulary,
                      const Normalizer& normalizer) {
  if (token.content.empty()) return;
  TokenId id = id_of(token.content);
  if (id == no_token) id = vocabulary.id_of(token.content);
  if (id == no_token) id = std::max(size(), vocabulary.size());
  ids_[token.content] = id;
  if (token.is_special) specials_.insert(token.content);
  if (token.is_single_word && !word_char_) word_char_ = regex_pattern(R"([\w\x{200c}\x{200d}])");

  if (token.is_normalized) token.content = normalize(normalizer, token.content);
  check_token(token.content, id, bytes_ += token.content.size());
  Matcher& matcher = token.is_normalized ? normalized_ : original_;
  matcher.trie.add(token.content, id);
  if (!token.content.empty()) matcher.first_bytes.set(static_cast<std::uint8_t>(token.content[0]));
  tokens_[id] = std::move(token);
}

bool AddedTokens::is_inside_word(std::string_view text, Range range) const {
  const auto is_word_char = [&](std::size_t position) {
    return word_char_(text.substr(position, char_size(text[position])), 0).has_value();
  };
  if (range.end < text.size() && is_word_char(range.end)) return true;
  if (range.begin == 0) return false;
  previous_char(text, range.begin);
  return is_word_char(range.begin);
}

void AddedTokens::split(Piece piece, bool is_normalized, TokenIds& ids,
                        const PieceSink& sink) const {
  const Matcher& matcher = is_normalized ? normalized_ : original_;
  const std::string_view text = piece.text;
  std::size_t done = 0;
  for (std::size_t position = 0; position < text.size() && !matcher.trie.empty();) {
    const auto match = matcher.first_bytes[static_cast<std::uint8_t>(text[position])]
                           ? matcher.trie.longest_prefix(text.substr(position))
                           : Trie::Match();
    const Range range{position, position + match.length};
    position += std::max<std::size_t>(match.length, 1);
    if (match.id == no_token) continue;
    const AddedToken& token = tokens_.at(match.id);
    if (token.is_single_word && is_inside_word(text, range)) continue;

    // The previous token may have swallowed whitespace that this one starts with.
    Piece before = piece.part({std::min(done, range.begin), range.begin});
    if (token.strips_left) before.text = without_trailing_whitespace(before.text);
    if (!before.text.empty()) sink(before);
    ids.push_back(match.id);
    done = token.strips_right ? skip_whitespace(text, std::max(done, range.end)) : range.end;
  }
  if (done < text.size()) sink(piece.part({done, text.size()}));
}

TokenId AddedTokens::id_of(std::string_view content) const {
  const auto found = ids_.find(content);
  return found == ids_.end() ? no_token : found->second;
}

std::optional<std::string_view> AddedTokens::token_of(std::int64_t id) const {
  const auto found = tokens_.find(id);
  if (found == tokens_.end()) return std::nullopt;
  return found->second.content;
}

}  // namespace plait::tokenizing
