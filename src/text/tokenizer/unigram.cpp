// The Unigram model splits a word into the tokens with the highest total score, by Viterbi's
// algorithm.
#include <algorithm>

#include "text/tokenizer/models.hpp"
#include "text/tokenizer/unicode.hpp"

namespace plait::tokenizing {
namespace {

/// SentencePiece scores an unknown character this far below the rarest token.
constexpr double unknown_penalty = 10;

class Unigram {
 public:
  Unigram(SharedVocabulary vocabulary, std::vector<double> scores, const UnigramOptions& options)
      : vocabulary_(std::move(vocabulary)), scores_(std::move(scores)), options_(options) {
    if (scores_.empty() || std::ssize(scores_) != vocabulary_->size()) {
      fail("the Unigram model has {} tokens and {} scores", vocabulary_->size(), scores_.size());
    }
    if (options.unk_id >= vocabulary_->size()) {
      fail("the unknown token has the id {}, but there are {} tokens", options.unk_id,
           vocabulary_->size());
    }
    for (TokenId id = 0; id < vocabulary_->size(); ++id) {
      trie_.add(vocabulary_->token_of(id).value_or(""), id);
    }
    unknown_score_ = std::ranges::min(scores_) - unknown_penalty;
  }

  void operator()(std::string_view word, TokenIds& ids) const {
    const std::vector<Path> best = best_paths(word);
    // The path is followed backwards, so the ids are reversed at the end.
    const auto start = std::ssize(ids);
    for (std::size_t end = word.size(); end > 0;) {
      std::size_t begin = end - best[end].length;
      if (best[end].id == options_.unk_id) {
        while (begin > 0 && best[begin].id == options_.unk_id) begin -= best[begin].length;
        const auto run = std::ssize(ids);
        append_unknown(word.substr(begin, end - begin), ids);
        std::reverse(ids.begin() + run, ids.end());
      } else {
        ids.push_back(best[end].id);
      }
      end = begin;
    }
    std::reverse(ids.begin() + start, ids.end());
  }

 private:
  /// The best way to split a prefix of the word: its total score, and its last token.
  struct Path {
    double score = 0;
    std::uint32_t length = 0;
    TokenId id = no_token;
  };

  /// By the length of the prefix.
  [[nodiscard]] std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (std::size_t begin = 0; begin < word.size(); begin += char_size(word[begin])) {
      const auto offer = [&](std::size_t length, TokenId id, double score) {
        const double total = best[begin].score + score;
        Path& path = best[begin + length];
        if (path.length == 0 || total > path.score) {
          path = {total, static_cast<std::uint32_t>(length), id};
        }
      };
      const std::size_t one_char = char_size(word[begin]);
      bool is_known = false;
      trie_.for_each_prefix(word.substr(begin), [&](std::size_t length, TokenId id) {
        offer(length, id, scores_[id]);
        is_known |= length == one_char;
      });
      if (!is_known) offer(one_char, options_.unk_id, unknown_score_);
    }
    return best;
  }

  void append_unknown(std::string_view run, TokenIds& ids) const {
    if (const TokenId id = vocabulary_->id_of(run); id != no_token) return ids.push_back(id);
    if (options_.byte_fallback && vocabulary_->spell_in_bytes(run, ids)) return;
    ids.push_back(unknown_id(options_.unk_id, run));
  }

  SharedVocabulary vocabulary_;
  std::vector<double> scores_;
  UnigramOptions options_;
  Trie trie_;
  double unknown_score_ = 0;
};

}  // namespace

WordModel unigram_model(SharedVocabulary vocabulary, std::vector<double> scores,
                        const UnigramOptions& options) {
  return Unigram(std::move(vocabulary), std::move(scores), options);
}

}  // namespace plait::tokenizing
