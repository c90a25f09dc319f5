#include "text/tokenizer/unicode.hpp"

#include <utf8proc.h>

#include <array>

namespace plait::tokenizing {
namespace {

/// Printable Latin-1 characters stand for themselves. The other bytes take U+0100 onwards.
constexpr auto char_of_byte = [] {
  std::array<char32_t, 256> codes{};
  char32_t spare = 256;
  for (char32_t byte = 0; byte < codes.size(); ++byte) {
    const bool is_printable = (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad);
    codes[byte] = is_printable ? byte : spare++;
  }
  return codes;
}();

/// -1 for a character outside the alphabet.
constexpr auto byte_of_char = [] {
  std::array<std::int16_t, std::ranges::max(char_of_byte) + 1> bytes{};
  bytes.fill(-1);
  for (std::int16_t byte = 0; byte < 256; ++byte) bytes[char_of_byte[byte]] = byte;
  return bytes;
}();

bool starts_with_char(std::string_view bytes) {
  utf8proc_int32_t code = 0;
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                          std::ssize(bytes), &code) > 0;
}

/// Whether more bytes could make `bytes` one character.
bool is_unfinished(std::string_view bytes) {
  if (bytes.size() >= char_size(bytes[0])) return false;
  // Every lead byte accepts at least one end of the range of continuation bytes.
  return std::ranges::any_of(std::array{'\x80', '\xbf'}, [&](char filler) {
    return starts_with_char(std::string(bytes).append(3, filler));
  });
}

}  // namespace

char32_t previous_char(std::string_view text, std::size_t& position) {
  while (is_continuation(text[--position])) {
  }
  std::size_t start = position;
  return next_char(text, start);
}

void append_char(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()),
              utf8proc_encode_char(code, bytes.data()));
}

std::size_t count_chars(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

std::size_t valid_prefix(std::string_view bytes) {
  std::size_t end = 0;
  while (end < bytes.size() && (is_ascii(bytes[end]) || starts_with_char(bytes.substr(end)))) {
    end += char_size(bytes[end]);
  }
  return end;
}

std::string take_text(std::string& bytes, bool is_last) {
  std::string text;
  std::string_view rest = bytes;
  while (true) {
    const std::size_t valid = valid_prefix(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty() || (!is_last && is_unfinished(rest))) break;
    // As Unicode recommends, one U+FFFD stands for the longest run that could start a character.
    std::size_t invalid = 1;
    while (invalid < rest.size() && is_unfinished(rest.substr(0, invalid + 1))) ++invalid;
    text += replacement_character;
    rest.remove_prefix(invalid);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

bool is_whitespace(char32_t code) {
  if (code <= 0x85) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool is_punctuation(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_PC &&
         category <= (code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

bool is_numeric(char32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

std::size_t skip_whitespace(std::string_view text, std::size_t position) {
  for (std::size_t next = position; next < text.size() && is_whitespace(next_char(text, next));) {
    position = next;
  }
  return position;
}

std::string_view without_trailing_whitespace(std::string_view text) {
  for (std::size_t end = text.size(); end > 0 && is_whitespace(previous_char(text, end));) {
    text = text.substr(0, end);
  }
  return text;
}

void append_byte_level(std::string& text, std::string_view bytes) {
  for (const unsigned char byte : bytes) append_char(text, char_of_byte[byte]);
}

void append_from_byte_level(std::string& bytes, std::string_view token) {
  const std::size_t original_size = bytes.size();
  for (std::size_t position = 0; position < token.size();) {
    const char32_t code = next_char(token, position);
    if (code >= byte_of_char.size() || byte_of_char[code] < 0) {
      bytes.resize(original_size);
      bytes += token;
      return;
    }
    bytes += static_cast<char>(byte_of_char[code]);
  }
}

}  // namespace plait::tokenizing
