// UTF-8, and the classes of characters that tokenizers tell apart. The tables are utf8proc's.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace plait::tokenizing {

inline constexpr std::string_view replacement_character = "\uFFFD";

inline bool is_ascii(char byte) { return static_cast<std::uint8_t>(byte) < 0x80; }
inline bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

/// The length of the character that starts with `lead`, in valid UTF-8.
inline std::size_t char_size(char lead) {
  return std::max(std::countl_one(static_cast<std::uint8_t>(lead)), 1);
}

/// Decodes the character at `position` of valid UTF-8, and moves `position` past it.
inline char32_t next_char(std::string_view text, std::size_t& position) {
  const char lead = text[position++];
  if (is_ascii(lead)) return lead;
  const std::size_t size = char_size(lead);
  char32_t code = lead & (0x7f >> size);
  for (std::size_t i = 1; i < size; ++i) code = (code << 6) | (text[position++] & 0x3f);
  return code;
}

/// Decodes the character that ends at `position`, and moves `position` to its start.
char32_t previous_char(std::string_view text, std::size_t& position);
void append_char(std::string& text, char32_t code);
std::size_t count_chars(std::string_view text);

/// The length of the longest prefix of `bytes` that is valid UTF-8.
std::size_t valid_prefix(std::string_view bytes);
/// Removes and returns the text in `bytes`, with U+FFFD for each invalid sequence. An unfinished
/// character at the end stays in `bytes`, unless `is_last`.
std::string take_text(std::string& bytes, bool is_last);

bool is_whitespace(char32_t code);
/// Unicode's punctuation, and all ASCII symbols.
bool is_punctuation(char32_t code);
bool is_numeric(char32_t code);

/// The first position at or after `position` that is not whitespace.
std::size_t skip_whitespace(std::string_view text, std::size_t position);
std::string_view without_trailing_whitespace(std::string_view text);

/// Appends `bytes` in GPT-2's alphabet, which has a printable character for each byte.
void append_byte_level(std::string& text, std::string_view bytes);
/// The inverse. A token with a character outside that alphabet is appended as it is.
void append_from_byte_level(std::string& bytes, std::string_view token);

}  // namespace plait::tokenizing
