#include "text/tokenizer/pre_tokenizers.hpp"

#include "text/tokenizer/limits.hpp"

namespace plait::tokenizing {
namespace {

constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Whether two neighbouring ranges form one piece.
bool are_joined(SplitBehavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case SplitBehavior::merged_with_previous:
      return !left_is_delimiter && right_is_delimiter;
    case SplitBehavior::merged_with_next:
      return left_is_delimiter && !right_is_delimiter;
    case SplitBehavior::contiguous:
      return left_is_delimiter == right_is_delimiter;
    default:
      return false;
  }
}

void add_leading_space(Piece piece, const PieceSink& sink) {
  if (piece.text.starts_with(' ')) return sink(piece);
  sink({" " + std::string(piece.text), piece.is_first});
}

void spell_byte_level(Piece piece, const PieceSink& sink) {
  std::string spelled;
  append_byte_level(spelled, piece.text);
  sink({spelled, piece.is_first});
}

}  // namespace

void pre_tokenize(const PreTokenizer& pre_tokenizer, Piece piece, const PieceSink& sink) {
  if (piece.text.empty()) return;
  // sinks[i] receives the pieces that i steps have made.
  std::vector<PieceSink> sinks;
  sinks.reserve(pre_tokenizer.size() + 1);
  for (std::size_t i = 0; i <= pre_tokenizer.size(); ++i) {
    sinks.emplace_back([&, i, bytes = std::size_t{0}](Piece part) mutable {
      check_growth(piece.text.size(), bytes += part.text.size());
      if (i == pre_tokenizer.size()) return sink(part);
      pre_tokenizer[i](part, sinks[i + 1]);
    });
  }
  sinks[0](piece);
}

PreTokenizerStep split_step(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, const PieceSink& sink) {
    Range pending;
    bool was_delimiter = false;
    const auto flush = [&] {
      const bool is_removed = was_delimiter && behavior == SplitBehavior::removed;
      if (pending.begin < pending.end && !is_removed) sink(piece.part(pending));
    };
    for_each_range(pattern, piece.text, [&](Range range, bool is_match) {
      const bool is_delimiter = is_match != invert;
      if (!are_joined(behavior, was_delimiter, is_delimiter)) {
        flush();
        pending.begin = range.begin;
      }
      pending.end = range.end;
      was_delimiter = is_delimiter;
    });
    flush();
  };
}

PreTokenizerStep word_split_step() {
  // `tokenizers` runs this one in Rust's own engine, whose \w also has the two joiners.
  return split_step(regex_pattern(R"([\w\x{200c}\x{200d}]+|[^\w\x{200c}\x{200d}\s]+)"),
                    SplitBehavior::removed, true);
}

PreTokenizerStep fixed_length_step(std::size_t chars) {
  if (chars == 0) fail("the length of a FixedLength pre-tokenizer must be positive, not 0");
  return [chars](Piece piece, const PieceSink& sink) {
    for (Range range; range.end < piece.text.size(); range.begin = range.end) {
      for (std::size_t i = 0; i < chars && range.end < piece.text.size(); ++i) {
        range.end += char_size(piece.text[range.end]);
      }
      sink(piece.part(range));
    }
  };
}

PreTokenizer bert_pre_tokenizer() {
  return {split_step(char_pattern(is_whitespace), SplitBehavior::removed),
          split_step(char_pattern(is_punctuation), SplitBehavior::isolated)};
}

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex) {
  PreTokenizer steps;
  if (add_prefix_space) steps.emplace_back(add_leading_space);
  if (use_regex) steps.push_back(split_step(regex_pattern(gpt2_pattern), SplitBehavior::isolated));
  steps.emplace_back(spell_byte_level);
  return steps;
}

PreTokenizer metaspace_pre_tokenizer(const std::string& replacement, PrependScheme scheme,
                                     bool split) {
  PreTokenizer steps{[=, space = literal_pattern(" ")](Piece piece, const PieceSink& sink) {
    std::string text = replace_all(piece.text, space, replacement);
    const bool needs_space =
        scheme == PrependScheme::always || (scheme == PrependScheme::first && piece.is_first);
    if (needs_space && !text.starts_with(replacement)) text.insert(0, replacement);
    sink({text, piece.is_first});
  }};
  if (split) {
    steps.push_back(split_step(literal_pattern(replacement), SplitBehavior::merged_with_next));
  }
  return steps;
}

}  // namespace plait::tokenizing
