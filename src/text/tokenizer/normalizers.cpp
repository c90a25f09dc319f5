#include "text/tokenizer/normalizers.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/tokenizer/limits.hpp"

namespace plait::tokenizing {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

/// Calls write(code, result) for each character.
template <class Write>
std::string map_chars(std::string_view text, const Write& write) {
  std::string result;
  result.reserve(text.size());
  for (std::size_t position = 0; position < text.size();) write(next_char(text, position), result);
  return result;
}

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// utf8proc_decompose() would take quadratic time to order a long run of marks.
void decompose(std::string_view text, bool is_compatible, CodePoints& codes) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0));
  // The longest decomposition, that of U+FDFA, has 18 characters.
  std::array<utf8proc_int32_t, 32> parts{};
  codes.clear();
  for (std::size_t position = 0; position < text.size();) {
    const auto count = utf8proc_decompose_char(next_char(text, position), parts.data(),
                                               parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    marks = std::find_if(marks, codes.end(), combining_class);
    const auto end = std::find_if_not(marks, codes.end(), combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end;
  }
}

void append_composed(std::string& text, CodePoints& codes) {
  // This vowel composes with nothing, but utf8proc 2.8 lets a Hangul syllable swallow it.
  constexpr utf8proc_int32_t hangul_o_yae = 0x11a7;
  constexpr auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find(begin + 1, codes.end(), hangul_o_yae);
    std::for_each_n(begin, utf8proc_normalize_utf32(&*begin, end - begin, options),
                    [&](char32_t code) { append_char(text, code); });
    begin = end;
  }
}

bool is_within(char32_t code, char32_t first, char32_t last) {
  return code >= first && code <= last;
}

std::string clean_for_bert(std::string_view text) {
  return map_chars(text, [](char32_t code, std::string& result) {
    const utf8proc_category_t category = utf8proc_category(code);
    const bool is_control = category >= UTF8PROC_CATEGORY_CC && category <= UTF8PROC_CATEGORY_CO &&
                            code != '\t' && code != '\n' && code != '\r';
    if (!is_control && code != 0xfffd) append_char(result, is_whitespace(code) ? ' ' : code);
  });
}

/// The CJK blocks as `tokenizers` has them: BERT's own code starts the sixth at U+2B820.
bool is_chinese(char32_t code) {
  return is_within(code, 0x3400, 0x4dbf) || is_within(code, 0x4e00, 0x9fff) ||
         is_within(code, 0xf900, 0xfaff) || is_within(code, 0x20000, 0x2a6df) ||
         is_within(code, 0x2a700, 0x2b81f) || is_within(code, 0x2b920, 0x2ceaf) ||
         is_within(code, 0x2f800, 0x2fa1f);
}

std::string pad_chinese(std::string_view text) {
  return map_chars(text, [](char32_t code, std::string& result) {
    if (is_chinese(code)) result += ' ';
    append_char(result, code);
    if (is_chinese(code)) result += ' ';
  });
}

std::string strip_nonspacing_marks(std::string_view text) {
  return map_chars(text, [](char32_t code, std::string& result) {
    if (code < 0x80 || utf8proc_category(code) != UTF8PROC_CATEGORY_MN) append_char(result, code);
  });
}

}  // namespace

std::string normalize(const Normalizer& normalizer, std::string_view text) {
  std::string result(text);
  for (const NormalizerStep& step : normalizer) {
    result = step(result);
    check_growth(text.size(), result.size());
  }
  return result;
}

NormalizerStep unicode_normalizer(NormalForm form) {
  return [form](std::string_view text) {
    std::string result;
    result.reserve(text.size());
    CodePoints codes;
    // ASCII is in every normal form, but its last letter may compose with a mark that follows.
    for (const auto* done = text.begin(); done != text.end();) {
      const auto* begin = std::find_if_not(done, text.end(), is_ascii);
      const auto* end = std::find_if(begin, text.end(), is_ascii);
      if (begin != done) --begin;
      result.append(done, begin);
      decompose({begin, end}, form == NormalForm::nfkd || form == NormalForm::nfkc, codes);
      if (form == NormalForm::nfc || form == NormalForm::nfkc) {
        append_composed(result, codes);
      } else {
        for (const char32_t code : codes) append_char(result, code);
      }
      done = end;
    }
    return result;
  };
}

std::string lowercase(std::string_view text) {
  return map_chars(text, [](char32_t code, std::string& result) {
    append_char(result, utf8proc_tolower(code));
    // The only character whose lower case is two: it keeps its dot.
    if (code == U'İ') append_char(result, 0x307);
  });
}

std::string strip_accents(std::string_view text) {
  return map_chars(text, [](char32_t code, std::string& result) {
    const utf8proc_category_t category = utf8proc_category(code);
    if (category < UTF8PROC_CATEGORY_MN || category > UTF8PROC_CATEGORY_ME) {
      append_char(result, code);
    }
  });
}

std::string clean_for_nmt(std::string_view text) {
  constexpr std::u32string_view spaces =
      U"\t\n\f\r\x1680\x200b\x200c\x200d\x200e\x200f\x2028\x2029\x2581\xfeff\xfffd";
  return map_chars(text, [&](char32_t code, std::string& result) {
    if (spaces.find(code) != std::u32string_view::npos) {
      result += ' ';
    } else if (!is_within(code, 1, 0x1f) && code != 0x7f && code != 0x8f && code != 0x9f) {
      append_char(result, code);
    }
  });
}

std::string to_byte_level(std::string_view text) {
  std::string result;
  append_byte_level(result, text);
  return result;
}

NormalizerStep strip_normalizer(bool left, bool right) {
  return [left, right](std::string_view text) {
    if (left) text.remove_prefix(skip_whitespace(text, 0));
    return std::string(right ? without_trailing_whitespace(text) : text);
  };
}

NormalizerStep prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](std::string_view text) {
    return text.empty() ? std::string() : prefix + std::string(text);
  };
}

NormalizerStep replace_normalizer(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](std::string_view text) {
    return replace_all(text, pattern, content);
  };
}

Normalizer bert_normalizer(const BertNormalizerOptions& options) {
  Normalizer steps;
  if (options.clean_text) steps.emplace_back(clean_for_bert);
  if (options.handle_chinese_chars) steps.emplace_back(pad_chinese);
  if (options.strip_accents) {
    steps.push_back(unicode_normalizer(NormalForm::nfd));
    steps.emplace_back(strip_nonspacing_marks);
  }
  if (options.lowercase) steps.emplace_back(lowercase);
  return steps;
}

}  // namespace plait::tokenizing
