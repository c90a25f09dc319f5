// BERT's vocab.txt, which has a token on each line. It is read as the tokenizer.json that
// transformers would make of it.
#include <sstream>

#include "core/support/fail.hpp"
#include "formats/common/file.hpp"
#include "text/tokenizer/pipeline.hpp"
#include "text/tokenizer/unicode.hpp"

namespace plait::tokenizing {

Pipeline read_word_list(Bytes bytes, const Json& settings) {
  std::string_view text = as_text(bytes);
  if (valid_prefix(text) < text.size()) fail("it is not valid UTF-8");
  if (constexpr std::string_view mark = "\xEF\xBB\xBF"; text.starts_with(mark))
    text.remove_prefix(mark.size());
  Json ids = Json::object();
  std::istringstream lines{std::string(text)};
  std::int64_t id = 0;
  for (std::string line; std::getline(lines, line); ++id) {
    if (line.ends_with('\r')) line.pop_back();
    ids[line] = id;
  }

  Json document;
  for (const char* token : {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}) {
    if (!ids.contains(token)) fail("it lacks BERT's token {}", token);
    document["added_tokens"].push_back(
        {{"id", ids[token]}, {"content", token}, {"special", true}, {"normalized", false}});
  }
  document["normalizer"] = {
      {"type", "BertNormalizer"},
      {"clean_text", true},
      {"handle_chinese_chars", settings.value("tokenize_chinese_chars", Json(true))},
      {"strip_accents", settings.value("strip_accents", Json())},
      {"lowercase", settings.value("do_lower_case", Json(true))}};
  document["pre_tokenizer"]["type"] = "BertPreTokenizer";
  document["post_processor"] = {{"type", "BertProcessing"},
                                {"cls", {"[CLS]", ids["[CLS]"]}},
                                {"sep", {"[SEP]", ids["[SEP]"]}}};
  document["decoder"] = {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}};
  document["model"] = {{"type", "WordPiece"},
                       {"unk_token", "[UNK]"},
                       {"continuing_subword_prefix", "##"},
                       {"max_input_chars_per_word", 100},
                       {"vocab", std::move(ids)}};
  const std::string json = document.dump();
  return read_tokenizer_json(std::as_bytes(std::span(json)));
}

}  // namespace plait::tokenizing
