// The parts of a tokenizer, which a reader fills in from a file.
//
// Encoding cuts out the added tokens, normalizes the text between them, splits it into words, has
// the model turn each word into ids, and post-processes those. The design and its vocabulary are
// those of tokenizer.json, and a GGUF vocabulary is expressed in the same parts.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "core/support/output_file.hpp"
#include "formats/common/json.hpp"
#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/decoders.hpp"
#include "text/tokenizer/models.hpp"
#include "text/tokenizer/post_processing.hpp"

namespace plait::tokenizing {

struct Pipeline {
  SharedVocabulary vocabulary;
  AddedTokens added_tokens;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  WordModel model;
  Templates templates;
  Truncation truncation;
  Padding padding;
  Decoder decoder;
  /// By role, such as "eos_token".
  std::map<std::string, std::string> special_tokens;
  std::optional<std::string> chat_template;

  /// The added tokens come before the vocabulary.
  [[nodiscard]] std::optional<std::int64_t> id_of(std::string_view token) const;
  [[nodiscard]] std::optional<std::string_view> token_of(std::int64_t id) const;
  [[nodiscard]] std::optional<std::int64_t> id_of_role(const std::string& role) const;
  /// The ids of `text`, before post-processing. Throws if it is not valid UTF-8.
  [[nodiscard]] TokenIds tokenize(std::string_view text) const;
};

Pipeline read_tokenizer_json(Bytes bytes);
Pipeline read_gguf_tokenizer(Bytes bytes);
/// A vocab.txt. `settings` are those of tokenizer_config.json.
Pipeline read_word_list(Bytes bytes, const Json& settings);
/// A tokenizer.json or a vocab.txt, with the settings from the other files of its folder.
Pipeline read_tokenizer_folder(const std::filesystem::path& folder);

}  // namespace plait::tokenizing
