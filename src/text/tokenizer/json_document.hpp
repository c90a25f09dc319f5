// Parses a tokenizer.json. Nearly all of one is the model's vocabulary and merges, which go
// straight into flat storage: as JSON values they would take several times as long to build.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/common/json.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace plait::tokenizing {

struct TokenizerDocument {
  /// Everything else. The model's "vocab" and "merges" are present, but empty.
  Json root;
  Vocabulary vocabulary;
  /// Those of a Unigram model, by id.
  std::vector<double> scores;
  /// The left and right tokens of all merges, end to end, and where each of them ends.
  std::string merge_text;
  std::vector<std::size_t> merge_ends;
};

TokenizerDocument parse_tokenizer_document(std::string_view text);

}  // namespace plait::tokenizing
