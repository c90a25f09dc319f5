// What a step searches a text for: a string, a class of characters or a regular expression.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/unicode.hpp"

namespace plait::tokenizing {

struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// The first match that begins at or after `from`. The text must be valid UTF-8.
using Pattern = std::function<std::optional<Range>(std::string_view text, std::size_t from)>;

Pattern literal_pattern(std::string literal);
/// Matches one character at a time.
Pattern char_pattern(bool (*is_member)(char32_t));
/// `source` is in Oniguruma's syntax, as in tokenizer.json. Throws if it is invalid or unsupported.
Pattern regex_pattern(std::string_view source);

/// Calls visit(range, is_match) for the matches and the gaps between them, in order.
template <class Visit>
void for_each_range(const Pattern& pattern, std::string_view text, const Visit& visit) {
  if (text.empty()) return;
  std::size_t done = 0;
  bool has_matched = false;
  for (std::size_t from = 0; const std::optional<Range> match = pattern(text, from);) {
    // An empty match does not count where the previous one ends.
    if (!has_matched || match->end > done) {
      if (match->begin > done) visit(Range{done, match->begin}, false);
      visit(*match, true);
    }
    has_matched = true;
    from = done = match->end;
    if (match->begin < match->end) continue;
    if (from == text.size()) break;
    from += char_size(text[from]);
  }
  if (done < text.size()) visit(Range{done, text.size()}, false);
}

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view content);

}  // namespace plait::tokenizing
