// Normalizers rewrite a text before it is split.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.hpp"

namespace plait::tokenizing {

using NormalizerStep = std::function<std::string(std::string_view text)>;
using Normalizer = std::vector<NormalizerStep>;

std::string normalize(const Normalizer& normalizer, std::string_view text);

enum class NormalForm { nfd, nfc, nfkd, nfkc };
NormalizerStep unicode_normalizer(NormalForm form);
std::string lowercase(std::string_view text);
/// Removes all combining marks.
std::string strip_accents(std::string_view text);
/// SentencePiece's cleaning of control characters and unusual spaces.
std::string clean_for_nmt(std::string_view text);
std::string to_byte_level(std::string_view text);
NormalizerStep strip_normalizer(bool left, bool right);
NormalizerStep prepend_normalizer(std::string prefix);
NormalizerStep replace_normalizer(Pattern pattern, std::string content);
/// SentencePiece's compiled table of replacements.
NormalizerStep precompiled_normalizer(std::string_view charsmap);

struct BertNormalizerOptions {
  bool clean_text = true;
  bool handle_chinese_chars = true;
  bool strip_accents = true;
  bool lowercase = true;
};
Normalizer bert_normalizer(const BertNormalizerOptions& options);

}  // namespace plait::tokenizing
