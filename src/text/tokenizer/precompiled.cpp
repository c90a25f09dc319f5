// SentencePiece's precompiled character map: the size of a trie as 4 little-endian bytes, the trie,
// and then the replacements, each ended by a zero. The trie is a double array in the layout of
// darts-clone, and maps a string to the offset of its replacement.
#include <utf8proc.h>

#include <cstring>

#include "text/tokenizer/limits.hpp"
#include "text/tokenizer/normalizers.hpp"

namespace plait::tokenizing {
namespace {

/// `tokenizers` looks up a grapheme as a whole up to this length, and a longer one by character.
constexpr std::size_t most_grapheme_bytes = 5;

struct TrieUnit {
  std::uint32_t bits = 0;

  /// A leaf has the top bit set, so it equals no byte.
  [[nodiscard]] std::uint32_t label() const { return bits & 0x800000ff; }
  [[nodiscard]] bool has_leaf() const { return (bits & 0x100) != 0; }
  [[nodiscard]] std::uint32_t offset() const { return (bits >> 10) << ((bits & 0x200) ? 8 : 0); }
  [[nodiscard]] std::uint32_t leaf_value() const { return bits & 0x7fffffff; }
};

std::size_t grapheme_size(std::string_view text) {
  const bool is_lone_ascii = is_ascii(text[0]) && (text.size() == 1 || is_ascii(text[1]));
  if (is_lone_ascii) return text.starts_with("\r\n") ? 2 : 1;
  utf8proc_int32_t state = 0;
  std::size_t end = 0;
  char32_t previous = next_char(text, end);
  for (std::size_t next = end; next < text.size(); end = next) {
    const char32_t code = next_char(text, next);
    if (utf8proc_grapheme_break_stateful(previous, code, &state)) break;
    previous = code;
  }
  return end;
}

class Charsmap {
 public:
  explicit Charsmap(std::string_view bytes) {
    std::uint32_t trie_bytes = 0;
    std::memcpy(&trie_bytes, bytes.data(), std::min(sizeof trie_bytes, bytes.size()));
    if (trie_bytes < sizeof(TrieUnit) || sizeof trie_bytes + trie_bytes > bytes.size()) {
      fail("the precompiled character map is damaged: it has {} bytes, and claims a trie of {}",
           bytes.size(), trie_bytes);
    }
    bytes.remove_prefix(sizeof trie_bytes);
    units_.resize(trie_bytes / sizeof(TrieUnit));
    std::memcpy(units_.data(), bytes.data(), units_.size() * sizeof(TrieUnit));
    replacements_ = bytes.substr(trie_bytes);
    if (valid_prefix(replacements_) < replacements_.size()) {
      fail("the precompiled character map is damaged: its replacements are not UTF-8");
    }
  }

  std::string operator()(std::string_view text) const {
    std::string result;
    result.reserve(text.size());
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view grapheme = rest.substr(0, grapheme_size(rest));
      rest.remove_prefix(grapheme.size());
      const bool is_short_cluster =
          grapheme.size() > char_size(grapheme[0]) && grapheme.size() <= most_grapheme_bytes;
      if (const auto whole = is_short_cluster ? replacement_of(grapheme) : std::nullopt) {
        result += *whole;
        check_growth(text.size(), result.size());
        continue;
      }
      for (std::size_t i = 0; i < grapheme.size(); i += char_size(grapheme[i])) {
        const std::string_view character = grapheme.substr(i, char_size(grapheme[i]));
        result += replacement_of(character).value_or(character);
        check_growth(text.size(), result.size());
      }
    }
    return result;
  }

 private:
  /// That of the shortest prefix of `key` that has one.
  [[nodiscard]] std::optional<std::string_view> replacement_of(std::string_view key) const {
    std::size_t node = units_[0].offset();
    for (const unsigned char byte : key) {
      node ^= byte;
      if (byte == 0 || node >= units_.size() || units_[node].label() != byte) break;
      const TrieUnit unit = units_[node];
      node ^= unit.offset();
      if (!unit.has_leaf()) continue;
      const std::size_t start =
          node < units_.size() ? units_[node].leaf_value() : replacements_.size();
      if (start >= replacements_.size() || is_continuation(replacements_[start])) {
        fail("the precompiled character map is damaged: an entry points to no replacement");
      }
      return replacements_.c_str() + start;
    }
    return std::nullopt;
  }

  std::vector<TrieUnit> units_;
  std::string replacements_;
};

}  // namespace

NormalizerStep precompiled_normalizer(std::string_view charsmap) { return Charsmap(charsmap); }

}  // namespace plait::tokenizing
