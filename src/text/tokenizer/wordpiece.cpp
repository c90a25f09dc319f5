// The models that need no scores. WordPiece takes the longest token at each position of a word, and
// WordLevel takes the word whole.
#include "text/tokenizer/models.hpp"
#include "text/tokenizer/unicode.hpp"

namespace plait::tokenizing {

WordModel wordpiece_model(const Vocabulary& vocabulary, const WordPieceOptions& options) {
  Trie starts;
  Trie continuations;
  for (TokenId id = 0; id < vocabulary.size(); ++id) {
    const std::string_view token = vocabulary.token_of(id).value_or("");
    starts.add(token, id);
    if (token.starts_with(options.prefix)) {
      continuations.add(token.substr(options.prefix.size()), id);
    }
  }
  return [options, starts = std::move(starts), continuations = std::move(continuations)](
             std::string_view word, TokenIds& ids) {
    const std::size_t original_size = ids.size();
    std::size_t done = 0;
    const bool is_too_long =
        word.size() > options.most_chars && count_chars(word) > options.most_chars;
    while (!is_too_long && done < word.size()) {
      const auto match = (done == 0 ? starts : continuations).longest_prefix(word.substr(done));
      if (match.id == no_token) break;
      ids.push_back(match.id);
      done += match.length;
    }
    if (done == word.size()) return;
    ids.resize(original_size);
    ids.push_back(unknown_id(options.unk_id, word));
  };
}

WordModel word_level_model(SharedVocabulary vocabulary, TokenId unk_id) {
  return [vocabulary = std::move(vocabulary), unk_id](std::string_view word, TokenIds& ids) {
    const TokenId id = vocabulary->id_of(word);
    ids.push_back(id == no_token ? unknown_id(unk_id, word) : id);
  };
}

}  // namespace plait::tokenizing
