// Pre-tokenizers split a text into words, and no token crosses a word's ends. Each step hands its
// pieces to the next as it finds them, so no list of words is ever built.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.hpp"

namespace plait::tokenizing {

struct Piece {
  /// Never empty, and valid only during the call that it is passed to.
  std::string_view text;
  /// Whether it is at the very start of the user's text.
  bool is_first = false;

  [[nodiscard]] Piece part(Range range) const {
    return {text.substr(range.begin, range.end - range.begin), is_first && range.begin == 0};
  }
};

using PieceSink = std::function<void(Piece)>;
using PreTokenizerStep = std::function<void(Piece, const PieceSink&)>;
using PreTokenizer = std::vector<PreTokenizerStep>;

void pre_tokenize(const PreTokenizer& pre_tokenizer, Piece piece, const PieceSink& sink);

/// What becomes of the delimiters.
enum class SplitBehavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };
/// The delimiters are the matches of `pattern`, or with `invert` the gaps between them.
PreTokenizerStep split_step(Pattern pattern, SplitBehavior behavior, bool invert = false);
/// Keeps runs of word characters and runs of other characters, and drops whitespace.
PreTokenizerStep word_split_step();
PreTokenizerStep fixed_length_step(std::size_t chars);
/// Splits at whitespace, and isolates punctuation.
PreTokenizer bert_pre_tokenizer();
/// Spells words in GPT-2's alphabet. With `use_regex`, it first splits by GPT-2's pattern.
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex);

/// Which pieces get a leading space if they lack one.
enum class PrependScheme { always, first, never };
/// Writes spaces as `replacement`. With `split`, each of them starts a word.
PreTokenizer metaspace_pre_tokenizer(const std::string& replacement, PrependScheme scheme,
                                     bool split);

}  // namespace plait::tokenizing
