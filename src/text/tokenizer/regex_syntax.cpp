#include "text/tokenizer/regex_syntax.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "core/support/fail.hpp"
#include "text/tokenizer/unicode.hpp"

namespace plait::tokenizing {
namespace {

/// The longest real patterns list a few hundred ranges.
constexpr std::size_t most_regex_bytes = 16384;

/// Oniguruma's \w in a class. PCRE2's lacks the marks, and has all numbers.
constexpr std::string_view word_members = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
/// Outside a class, it also has Latin-1's superscripts and fractions.
constexpr std::string_view word_extras = R"(\xb2\xb3\xb9\xbc-\xbe)";
/// The escaped letters that mean the same in both dialects.
constexpr std::string_view shared_escapes = "adDefnrtxAzZR";
constexpr auto shared_groups =
    std::to_array<std::string_view>({"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>", "(?i:", "(?-i:"});

bool is_script(std::string_view name) {
  const std::string probe = fmt::format(R"(\p{{sc:{}}})", name);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(probe.data()), probe.size(),
                                   PCRE2_UTF, &error, &offset, nullptr);
  const bool is_known = code != nullptr;
  pcre2_code_free(code);
  // PCRE2 accepts a general category there too. No script but Yi has so short a name.
  return is_known && (name.size() > 2 || name == "Yi");
}

class RegexTranslator {
 public:
  explicit RegexTranslator(std::string_view source) : source_(source), rest_(source) {}

  std::string translate() {
    // At the very start, this option covers the whole pattern in both dialects.
    if (rest_.starts_with("(?i)")) result_ += take(4);
    std::vector<std::size_t> open_groups;
    while (!rest_.empty()) {
      const char next = rest_[0];
      if (next == '{' && translate_interval()) continue;
      if (next != '*' && next != '+' && next != '?') atom_ = result_.size();
      if (next == '\\') {
        translate_escape(false);
      } else if (next == '[') {
        translate_class();
      } else if (next == '(') {
        open_groups.push_back(result_.size());
        open_group();
      } else {
        if (next == ')' && !open_groups.empty()) {
          atom_ = open_groups.back();
          open_groups.pop_back();
        }
        result_ += take(char_size(next));
      }
    }
    return result_;
  }

 private:
  [[noreturn]] void refuse(std::string_view construct) const {
    fail("the regular expression {} uses {}, which is not supported", source_, construct);
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void open_group() {
    const auto* found = std::ranges::find_if(
        shared_groups, [&](std::string_view group) { return rest_.starts_with(group); });
    if (found != shared_groups.end()) {
      result_ += take(found->size());
    } else if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
      refuse(rest_.substr(0, rest_.size() > 2 && is_ascii(rest_[2]) ? 3 : 2));
    } else {
      result_ += take(1);
    }
  }

  /// Returns false if the brace is a literal.
  bool translate_interval() {
    const std::size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end == std::string_view::npos || rest_[end] != '}') return false;
    const std::string_view bounds = rest_.substr(1, end - 1);
    const auto commas = std::ranges::count(bounds, ',');
    if (commas > 1 || commas == std::ssize(bounds)) return false;
    take(end + 1);
    result_ += fmt::format("{{{}{}}}", bounds[0] == ',' ? "0" : "", bounds);
    // These are further quantifiers, where PCRE2 would read "possessive" and "lazy".
    if (rest_.starts_with('+') || (rest_.starts_with('?') && commas == 0)) {
      result_.insert(atom_, "(?:");
      result_ += ')';
    }
    return true;
  }

  /// PCRE2 has no classes within classes, but their union is one flat class.
  void translate_class() {
    result_ += take(rest_.starts_with("[^") ? 2 : 1);
    if (rest_.starts_with(']')) result_ += take(1);
    for (int depth = 1; depth > 0 && !rest_.empty();) {
      for (const std::string_view construct : {"[^", "[:", "[]", "&&"}) {
        if (rest_.starts_with(construct)) refuse(fmt::format("{} in a class", construct));
      }
      if (rest_[0] == '\\') {
        translate_escape(true);
        continue;
      }
      const std::string_view member = take(char_size(rest_[0]));
      depth += (member == "[") - (member == "]");
      // A hyphen beside a bracket is a literal, and must not form a range once that is gone.
      if ((member == "[" && rest_.starts_with('-')) || (member == "-" && rest_.starts_with(']'))) {
        result_ += member == "[" ? "\\" : "\\-";
      } else if (member != "[" && (member != "]" || depth == 0)) {
        result_ += member;
      }
    }
  }

  void translate_escape(bool is_in_class) {
    const std::string_view escape = take(rest_.size() > 1 ? 1 + char_size(rest_[1]) : 1);
    const char letter = escape.back();
    const std::string word = fmt::format("[{}{}]", word_members, word_extras);
    if (letter == 's' || letter == 'S') {
      // PCRE2's \s also has U+180E.
      result_ += letter == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
    } else if (letter == 'w') {
      result_ += is_in_class ? word_members : word;
    } else if (letter == 'W' && !is_in_class) {
      result_ += "[^" + word.substr(1);
    } else if ((letter == 'b' || letter == 'B') && !is_in_class) {
      result_ += fmt::format("(?:(?<={0})(?{1}{0})|(?<!{0})(?{2}{0}))", word,
                             letter == 'b' ? '!' : '=', letter == 'b' ? '=' : '!');
    } else if (letter == 'u' || letter == 'v') {
      result_ += fmt::format(R"(\x{{{}}})", letter == 'u' ? take(4) : "b");
    } else if ((letter == 'p' || letter == 'P' || letter == 'x') && rest_.starts_with('{')) {
      const std::string_view braces = take(std::min(rest_.find('}'), rest_.size() - 1) + 1);
      // Without the prefix, PCRE2 includes the characters that several scripts share.
      const bool needs_prefix = letter != 'x' && is_script(braces.substr(1, braces.size() - 2));
      result_ += fmt::format("{}{{{}{}", escape, needs_prefix ? "sc:" : "", braces.substr(1));
    } else if (is_ascii(letter) && std::isalnum(letter) != 0 &&
               shared_escapes.find(letter) == std::string_view::npos) {
      refuse(is_in_class ? fmt::format("{} in a class", escape) : escape);
    } else {
      result_ += escape;
    }
  }

  std::string_view source_;
  std::string_view rest_;
  std::string result_;
  /// Where the item that a quantifier would repeat starts in `result_`.
  std::size_t atom_ = 0;
};

}  // namespace

std::string to_pcre2_syntax(std::string_view source) {
  if (source.size() > most_regex_bytes) {
    fail("a regular expression has {} bytes, and the limit is {}", source.size(), most_regex_bytes);
  }
  return RegexTranslator(source).translate();
}

}  // namespace plait::tokenizing
