// tokenizer.json: a table of readers for each kind of component, by the component's "type".
#include <algorithm>

#include "formats/common/file.hpp"
#include "text/tokenizer/by_name.hpp"
#include "text/tokenizer/json_document.hpp"
#include "text/tokenizer/limits.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace plait::tokenizing {
namespace {

/// Files write null for what is absent.
bool has(const Json& fields, const char* key) {
  return fields.contains(key) && !fields[key].is_null();
}

std::string type_of(const Json& fields) { return fields.at("type"); }

template <class T>
T field_or(const Json& fields, const char* key, const T& fallback) {
  return has(fields, key) ? fields[key].get<T>() : fallback;
}

std::size_t count_of(const Json& value, std::string_view what, std::size_t most = SIZE_MAX) {
  if (!value.is_number_unsigned() || value > most) {
    fail("{} must be an integer from 0 to {}, not {:.40}", what, most, value.dump());
  }
  return value;
}

std::size_t count_or(const Json& fields, const char* key, std::size_t fallback,
                     std::size_t most = SIZE_MAX) {
  return has(fields, key) ? count_of(fields[key], key, most) : fallback;
}

TokenId id_in(const Json& value) { return count_of(value, "an id", most_tokens - 1); }

const Json& list_at(const Json& fields, const char* key) {
  if (!fields.at(key).is_array()) fail("{} must be a list", key);
  return fields[key];
}

/// A string that a step inserts or looks for.
std::string short_text(const Json& fields, const char* key, const char* fallback = nullptr) {
  std::string text = fallback != nullptr && !has(fields, key) ? fallback : fields.at(key);
  if (text.size() > most_inserted_bytes) {
    fail("{} has {} bytes, and the limit is {}", key, text.size(), most_inserted_bytes);
  }
  return text;
}

std::string one_char(const Json& fields, const char* key) {
  std::string text = short_text(fields, key);
  if (count_chars(text) != 1) fail("{} must be one character, not \"{}\"", key, text);
  return text;
}

Pattern pattern_in(const Json& fields) {
  const Json& pattern = fields.at("pattern");
  return has(pattern, "Regex") ? regex_pattern(pattern["Regex"].get<std::string>())
                               : literal_pattern(short_text(pattern, "String"));
}

std::string from_base64(std::string_view text) {
  constexpr std::string_view alphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const std::size_t value = alphabet.find(digit);
    if (value == std::string_view::npos) fail("the precompiled character map is not base64");
    bits = (bits << 6) | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

/// Appends the components in `fields`, with each Sequence replaced by its members.
void flatten(const Json& fields, const char* members, std::vector<const Json*>& components) {
  if (type_of(fields) == "Sequence") {
    for (const Json& member : list_at(fields, members)) flatten(member, members, components);
    return;
  }
  if (components.size() == most_steps) fail("there are more than {} {}", most_steps, members);
  components.push_back(&fields);
}

std::vector<const Json*> components_of(const Json& root, const char* key, const char* members) {
  std::vector<const Json*> components;
  if (has(root, key)) flatten(root[key], members, components);
  return components;
}

template <class Steps>
Steps read_steps(const Json& root, const char* key, const char* members,
                 const ByName<Steps (*)(const Json&)>& readers) {
  Steps steps;
  for (const Json* fields : components_of(root, key, members)) {
    std::ranges::move(named(readers, key, type_of(*fields))(*fields), std::back_inserter(steps));
  }
  return steps;
}

Normalizer read_bert_normalizer(const Json& fields) {
  const bool lowers = field_or(fields, "lowercase", true);
  return bert_normalizer({.clean_text = field_or(fields, "clean_text", true),
                          .handle_chinese_chars = field_or(fields, "handle_chinese_chars", true),
                          .strip_accents = field_or(fields, "strip_accents", lowers),
                          .lowercase = lowers});
}

Normalizer read_precompiled(const Json& fields) {
  const std::string charsmap = field_or<std::string>(fields, "precompiled_charsmap", "");
  if (charsmap.empty()) return {};
  return {precompiled_normalizer(from_base64(charsmap))};
}

Normalizer read_normalizer(const Json& root) {
  using N = Normalizer;
  static const ByName<N (*)(const Json&)> readers{
      {"BertNormalizer", read_bert_normalizer},
      {"ByteLevel", [](const Json&) { return N{to_byte_level}; }},
      {"Lowercase", [](const Json&) { return N{lowercase}; }},
      {"NFC", [](const Json&) { return N{unicode_normalizer(NormalForm::nfc)}; }},
      {"NFD", [](const Json&) { return N{unicode_normalizer(NormalForm::nfd)}; }},
      {"NFKC", [](const Json&) { return N{unicode_normalizer(NormalForm::nfkc)}; }},
      {"NFKD", [](const Json&) { return N{unicode_normalizer(NormalForm::nfkd)}; }},
      {"Nmt", [](const Json&) { return N{clean_for_nmt}; }},
      {"Precompiled", read_precompiled},
      {"Prepend", [](const Json& f) { return N{prepend_normalizer(short_text(f, "prepend"))}; }},
      {"Replace",
       [](const Json& f) {
         return N{replace_normalizer(pattern_in(f), short_text(f, "content"))};
       }},
      {"Strip",
       [](const Json& f) { return N{strip_normalizer(f.at("strip_left"), f.at("strip_right"))}; }},
      {"StripAccents", [](const Json&) { return N{strip_accents}; }},
  };
  return read_steps(root, "normalizer", "normalizers", readers);
}

SplitBehavior behavior_in(const Json& fields) {
  static const ByName<SplitBehavior> behaviors{
      {"Contiguous", SplitBehavior::contiguous},
      {"Isolated", SplitBehavior::isolated},
      {"MergedWithNext", SplitBehavior::merged_with_next},
      {"MergedWithPrevious", SplitBehavior::merged_with_previous},
      {"Removed", SplitBehavior::removed}};
  return named(behaviors, "behavior", short_text(fields, "behavior", "Isolated"));
}

/// Older files have add_prefix_space instead.
PrependScheme prepend_scheme_in(const Json& fields) {
  static const ByName<PrependScheme> schemes{{"always", PrependScheme::always},
                                             {"first", PrependScheme::first},
                                             {"never", PrependScheme::never}};
  if (!field_or(fields, "add_prefix_space", true)) return PrependScheme::never;
  return named(schemes, "prepend_scheme", short_text(fields, "prepend_scheme", "always"));
}

PreTokenizer read_pre_tokenizer(const Json& root) {
  using P = PreTokenizer;
  using enum SplitBehavior;
  static const ByName<P (*)(const Json&)> readers{
      {"BertPreTokenizer", [](const Json&) { return bert_pre_tokenizer(); }},
      {"ByteLevel",
       [](const Json& f) {
         return byte_level_pre_tokenizer(f.at("add_prefix_space"), field_or(f, "use_regex", true));
       }},
      {"CharDelimiterSplit",
       [](const Json& f) {
         return P{split_step(literal_pattern(one_char(f, "delimiter")), removed)};
       }},
      {"Digits",
       [](const Json& f) {
         const bool is_individual = f.at("individual_digits");
         return P{split_step(char_pattern(is_numeric), is_individual ? isolated : contiguous)};
       }},
      {"FixedLength", [](const Json& f) { return P{fixed_length_step(count_or(f, "length", 5))}; }},
      {"Metaspace",
       [](const Json& f) {
         return metaspace_pre_tokenizer(one_char(f, "replacement"), prepend_scheme_in(f),
                                        field_or(f, "split", true));
       }},
      {"Punctuation",
       [](const Json& f) { return P{split_step(char_pattern(is_punctuation), behavior_in(f))}; }},
      {"Split",
       [](const Json& f) {
         return P{split_step(pattern_in(f), behavior_in(f), field_or(f, "invert", false))};
       }},
      {"Whitespace", [](const Json&) { return P{word_split_step()}; }},
      {"WhitespaceSplit",
       [](const Json&) { return P{split_step(char_pattern(is_whitespace), removed)}; }},
  };
  return read_steps(root, "pre_tokenizer", "pretokenizers", readers);
}

Decoder read_decoder(const Json& root) {
  static const ByName<DecoderStep (*)(const Json&)> readers{
      {"BPEDecoder", [](const Json& f) { return suffix_decoder(short_text(f, "suffix")); }},
      {"ByteFallback", [](const Json&) { return byte_fallback_decoder(); }},
      {"ByteLevel", [](const Json&) { return byte_level_decoder(); }},
      {"CTC",
       [](const Json& f) {
         return ctc_decoder(short_text(f, "pad_token"), short_text(f, "word_delimiter_token"),
                            f.at("cleanup"));
       }},
      {"Fuse", [](const Json&) { return fuse_decoder(); }},
      {"Metaspace",
       [](const Json& f) {
         return metaspace_decoder(one_char(f, "replacement"),
                                  prepend_scheme_in(f) != PrependScheme::never);
       }},
      {"Replace",
       [](const Json& f) { return replace_decoder(pattern_in(f), short_text(f, "content")); }},
      {"Strip",
       [](const Json& f) {
         return strip_decoder(one_char(f, "content"), count_or(f, "start", 0),
                              count_or(f, "stop", 0));
       }},
      {"WordPiece",
       [](const Json& f) { return wordpiece_decoder(short_text(f, "prefix"), f.at("cleanup")); }},
  };
  if (!has(root, "decoder")) return {spacing_decoder()};
  Decoder steps;
  // After Fuse or ByteLevel, the text is one token. It is still passed on in pieces, so that it
  // streams, unless a later step needs it whole.
  bool is_in_pieces = false;
  for (const Json* fields : components_of(root, "decoder", "decoders")) {
    const std::string type = type_of(*fields);
    if (is_in_pieces && type == "Strip" && count_or(*fields, "stop", 0) == 0) {
      steps.push_back(
          strip_start_decoder(one_char(*fields, "content"), count_or(*fields, "start", 0)));
      continue;
    }
    if (type != "Fuse") {
      if (is_in_pieces) steps.push_back(fuse_decoder());
      steps.push_back(named(readers, "decoder", type)(*fields));
    }
    is_in_pieces = type == "Fuse" || type == "ByteLevel";
  }
  return steps;
}

Template read_template(const Json& fields, const char* key) {
  static const ByName<TemplatePart::Kind> texts{{"A", TemplatePart::Kind::first_text},
                                                {"B", TemplatePart::Kind::second_text}};
  Template parts;
  for (const Json& item : list_at(fields, key)) {
    const bool is_text = item.contains("Sequence");
    const Json& part = item.at(is_text ? "Sequence" : "SpecialToken");
    const std::string name = part.at("id");
    const std::int64_t type_id = count_or(part, "type_id", 0, most_tokens);
    if (is_text) {
      parts.push_back({.kind = named(texts, "sequence", name), .type_id = type_id});
    } else {
      for (const Json& id : list_at(fields.at("special_tokens").at(name), "ids")) {
        parts.push_back({.id = id_in(id), .type_id = type_id});
      }
    }
    if (parts.size() > most_steps) fail("a template has more than {} parts", most_steps);
  }
  return parts;
}

Templates read_post_processor(const Json& root) {
  static const ByName<Templates (*)(const Json&)> readers{
      {"BertProcessing",
       [](const Json& f) {
         return bert_templates(id_in(f.at("cls").at(1)), id_in(f.at("sep").at(1)));
       }},
      {"RobertaProcessing",
       [](const Json& f) {
         return roberta_templates(id_in(f.at("cls").at(1)), id_in(f.at("sep").at(1)));
       }},
      {"TemplateProcessing",
       [](const Json& f) {
         return Templates{read_template(f, "single"), read_template(f, "pair")};
       }},
  };
  std::vector<const Json*> components = components_of(root, "post_processor", "processors");
  // It only adjusts offsets.
  std::erase_if(components, [](const Json* fields) { return type_of(*fields) == "ByteLevel"; });
  if (components.empty()) return {};
  if (components.size() > 1) fail("more than one post_processor that adds tokens is not supported");
  return named(readers, "post_processor", type_of(*components[0]))(*components[0]);
}

WordModel read_bpe(const Json& fields, const SharedVocabulary& vocabulary,
                   TokenizerDocument& document) {
  if (field_or(fields, "dropout", 0.0) != 0) fail("BPE dropout is not supported");
  BpeOptions options{.prefix = short_text(fields, "continuing_subword_prefix", ""),
                     .suffix = short_text(fields, "end_of_word_suffix", ""),
                     .fuse_unk = field_or(fields, "fuse_unk", false),
                     .byte_fallback = field_or(fields, "byte_fallback", false),
                     .ignore_merges = field_or(fields, "ignore_merges", false)};
  if (has(fields, "unk_token")) options.unk_token = fields["unk_token"].get<std::string>();
  const std::string_view text = document.merge_text;
  const std::vector<std::size_t>& ends = document.merge_ends;
  BpeMerges merges;
  merges.reserve(ends.size() / 2);
  for (std::size_t i = 0; i + 1 < ends.size(); i += 2) {
    const std::size_t begin = i == 0 ? 0 : ends[i - 1];
    add_merge(merges, *vocabulary, text.substr(begin, ends[i] - begin),
              text.substr(ends[i], ends[i + 1] - ends[i]), i / 2, options.prefix);
  }
  return bpe_model(vocabulary, std::move(merges), std::move(options));
}

/// Older files leave the type out.
std::string model_type(const Json& fields) {
  if (has(fields, "type")) return fields["type"];
  if (has(fields, "merges")) return "BPE";
  if (fields.at("vocab").is_array()) return "Unigram";
  return has(fields, "max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

WordModel read_model(const SharedVocabulary& vocabulary, TokenizerDocument& document) {
  using V = const SharedVocabulary&;
  static const ByName<WordModel (*)(const Json&, V, TokenizerDocument&)> readers{
      {"BPE", read_bpe},
      {"Unigram",
       [](const Json& f, V tokens, TokenizerDocument& source) {
         return unigram_model(tokens, std::move(source.scores),
                              {.unk_id = has(f, "unk_id") ? id_in(f["unk_id"]) : no_token,
                               .byte_fallback = field_or(f, "byte_fallback", false)});
       }},
      {"WordLevel",
       [](const Json& f, V tokens, TokenizerDocument&) {
         return word_level_model(tokens, tokens->id_of(short_text(f, "unk_token")));
       }},
      {"WordPiece",
       [](const Json& f, V tokens, TokenizerDocument&) {
         return wordpiece_model(*tokens,
                                {.unk_id = tokens->id_of(short_text(f, "unk_token")),
                                 .prefix = short_text(f, "continuing_subword_prefix", "##"),
                                 .most_chars = count_or(f, "max_input_chars_per_word", 100)});
       }},
  };
  const Json& fields = document.root.at("model");
  if (!fields.at("vocab").is_structured()) fail("the model has no vocab");
  return named(readers, "model", model_type(fields))(fields, vocabulary, document);
}

void read_added_tokens(const Json& root, Pipeline& pipeline) {
  if (!has(root, "added_tokens")) return;
  for (const Json& fields : list_at(root, "added_tokens")) {
    const bool is_special = field_or(fields, "special", false);
    pipeline.added_tokens.add({.content = fields.at("content"),
                               .is_special = is_special,
                               .is_normalized = field_or(fields, "normalized", !is_special),
                               .is_single_word = field_or(fields, "single_word", false),
                               .strips_left = field_or(fields, "lstrip", false),
                               .strips_right = field_or(fields, "rstrip", false)},
                              *pipeline.vocabulary, pipeline.normalizer);
  }
}

TextSide direction_in(const Json& fields) {
  static const ByName<TextSide> sides{{"Left", TextSide::left}, {"Right", TextSide::right}};
  return named(sides, "direction", short_text(fields, "direction", "Right"));
}

Truncation read_truncation(const Json& fields) {
  using enum Truncation::Strategy;
  static const ByName<Truncation::Strategy> strategies{
      {"LongestFirst", longest_first}, {"OnlyFirst", only_first}, {"OnlySecond", only_second}};
  return {.max_length = count_or(fields, "max_length", 0),
          .strategy = named(strategies, "strategy", short_text(fields, "strategy", "LongestFirst")),
          .side = direction_in(fields)};
}

Padding read_padding(const Json& fields) {
  return {
      .least_length = count_or(fields.at("strategy"), "Fixed", 0, most_padding),
      .multiple = std::max<std::size_t>(count_or(fields, "pad_to_multiple_of", 1, most_padding), 1),
      .side = direction_in(fields),
      .id = id_in(fields.at("pad_id")),
      .type_id = static_cast<std::int64_t>(count_or(fields, "pad_type_id", 0, most_tokens))};
}

}  // namespace

Pipeline read_tokenizer_json(Bytes bytes) {
  const std::string_view text = as_text(bytes);
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos || text[start] != '{') {
    fail_format(bytes, "a tokenizer.json or a GGUF file");
  }
  TokenizerDocument document = parse_tokenizer_document(text);
  const Json& root = document.root;
  if (!root.contains("model") || !root["model"].is_object()) {
    fail("it is JSON, but not a tokenizer.json: it has no \"model\"");
  }

  Pipeline pipeline;
  pipeline.vocabulary = std::make_shared<Vocabulary>(std::move(document.vocabulary));
  const auto read = [](std::string_view part, const auto& action) {
    try {
      action();
    } catch (const Json::exception& error) {
      fail("its {} is damaged: {}", part, reason_for(error));
    }
  };
  read("model", [&] { pipeline.model = read_model(pipeline.vocabulary, document); });
  read("normalizer", [&] { pipeline.normalizer = read_normalizer(root); });
  read("pre_tokenizer", [&] { pipeline.pre_tokenizer = read_pre_tokenizer(root); });
  read("post_processor", [&] { pipeline.templates = read_post_processor(root); });
  read("decoder", [&] { pipeline.decoder = read_decoder(root); });
  read("list of added tokens", [&] { read_added_tokens(root, pipeline); });
  read("truncation", [&] {
    if (has(root, "truncation")) pipeline.truncation = read_truncation(root["truncation"]);
  });
  read("padding", [&] {
    if (has(root, "padding")) pipeline.padding = read_padding(root["padding"]);
  });
  if (const auto token = pipeline.token_of(pipeline.padding.id.value_or(no_token))) {
    pipeline.special_tokens["pad_token"] = *token;
  }
  return pipeline;
}

}  // namespace plait::tokenizing
