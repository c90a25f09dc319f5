// The vocabulary in a GGUF file's metadata. It names a kind of tokenizer and lists the tokens, and
// leaves the other steps implied. They are filled in as the original tokenizer.json has them.
#include <algorithm>
#include <array>
#include <cmath>

#include "formats/gguf/file.hpp"
#include "text/tokenizer/by_name.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace plait::tokenizing {
namespace {

constexpr std::string_view space_mark = "▁";

enum class GgufTokenType { normal = 1, unknown, control, user_defined, unused, byte };

/// The metadata under "tokenizer.ggml.".
class GgufVocabulary {
 public:
  explicit GgufVocabulary(const gguf::File& file)
      : file_(file), tokens_(file.texts(key("tokens"))), types_(file.numbers(key("token_type"))) {
    if (tokens_.empty() || !file.has(key("model"))) fail("it is a GGUF file without a tokenizer");
    if (!types_.empty()) require_one_for_each_token("token types", types_.size());
  }

  static std::string key(std::string_view name) { return "tokenizer.ggml." + std::string(name); }

  [[nodiscard]] const gguf::File& file() const { return file_; }
  [[nodiscard]] TokenId size() const { return static_cast<TokenId>(tokens_.size()); }
  /// A few files have tokens that are not UTF-8, which no text could match anyway.
  [[nodiscard]] std::string token(TokenId id) const {
    std::string bytes(tokens_[id]);
    return take_text(bytes, true);
  }
  [[nodiscard]] bool has_type(TokenId id, GgufTokenType type) const {
    return (types_.empty() ? 1 : types_[id]) == static_cast<int>(type);
  }
  [[nodiscard]] bool flag(std::string_view name, bool fallback) const {
    return file_.number(key(name)).value_or(fallback) != 0;
  }
  /// That of "bos_token_id", for "bos". no_token if it is outside the vocabulary.
  [[nodiscard]] TokenId id_of(std::string_view role, TokenId fallback = no_token) const {
    const std::int64_t id = file_.integer(key(role) + "_token_id").value_or(fallback);
    return id >= 0 && id < size() ? static_cast<TokenId>(id) : no_token;
  }
  [[nodiscard]] std::vector<double> scores() const {
    std::vector<double> scores = file_.numbers(key("scores"));
    require_one_for_each_token("scores", scores.size());
    if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) {
      fail("one of its tokens has a score of NaN");
    }
    return scores;
  }

 private:
  void require_one_for_each_token(std::string_view what, std::size_t count) const {
    if (count != tokens_.size()) fail("it has {} tokens but {} {}", tokens_.size(), count, what);
  }

  const gguf::File& file_;
  std::vector<std::string_view> tokens_;
  std::vector<double> types_;
};

/// What a kind of tokenizer does where the file does not say.
struct GgufDefaults {
  TokenId bos = no_token;
  TokenId eos = no_token;
  TokenId unknown = no_token;
  TokenId padding = no_token;
  bool adds_bos = false;
  bool adds_eos = false;
};

template <class Spell>
SharedVocabulary vocabulary_of(const GgufVocabulary& source, const Spell& spell) {
  auto vocabulary = std::make_shared<Vocabulary>();
  for (TokenId id = 0; id < source.size(); ++id) vocabulary->add(spell(id), id);
  return vocabulary;
}

SharedVocabulary vocabulary_of(const GgufVocabulary& source) {
  return vocabulary_of(source, [&](TokenId id) { return source.token(id); });
}

/// Sets the tokens' roles and the templates. The vocabulary must be in place.
void read_gguf_roles(const GgufVocabulary& source, const GgufDefaults& defaults,
                     Pipeline& pipeline) {
  const TokenId bos = source.id_of("bos", defaults.bos);
  const TokenId eos = source.id_of("eos", defaults.eos);
  // "seperator" is the format's spelling. "eot" ends a turn, and "eom" a call of a tool.
  const auto roles = std::to_array<std::pair<const char*, TokenId>>(
      {{"bos_token", bos},
       {"eos_token", eos},
       {"unk_token", source.id_of("unknown", defaults.unknown)},
       {"pad_token", source.id_of("padding", defaults.padding)},
       {"sep_token", source.id_of("seperator")},
       {"cls_token", source.id_of("cls")},
       {"mask_token", source.id_of("mask")},
       {"eot_token", source.id_of("eot")},
       {"eom_token", source.id_of("eom")}});
  for (const auto& [role, id] : roles) {
    if (const auto token = pipeline.vocabulary->token_of(id)) {
      pipeline.special_tokens[role] = *token;
    }
  }
  pipeline.templates =
      enclosing_templates(source.flag("add_bos_token", defaults.adds_bos) ? bos : no_token,
                          source.flag("add_eos_token", defaults.adds_eos) ? eos : no_token);
}

/// A family of byte-level tokenizers, as "tokenizer.ggml.pre" names it.
struct ByteLevelFamily {
  /// Empty for GPT-2's.
  std::string pattern{};
  bool isolates_digits = false;
  bool uses_nfc = false;
  bool ignores_merges = false;
  bool adds_bos = false;
};

const ByteLevelFamily& family_named(std::string_view name) {
  // These are the patterns of the models' own tokenizer.json files.
  const auto llama3_pattern = [](std::string_view digits) {
    return fmt::format(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{})"
                       R"(| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                       digits);
  };
  static const ByteLevelFamily llama3{
      .pattern = llama3_pattern(R"(\p{N}{1,3})"), .ignores_merges = true, .adds_bos = true};
  static const ByteLevelFamily qwen2{.pattern = llama3_pattern(R"(\p{N})"), .uses_nfc = true};
  static const ByteLevelFamily tekken{
      .pattern = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
                 R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
                 R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      .ignores_merges = true,
      .adds_bos = true};
  static const ByteLevelFamily starcoder{.isolates_digits = true};
  static const ByName<ByteLevelFamily> families{
      {"deepseek-r1-qwen", qwen2}, {"gpt-2", {}},     {"llama-bpe", llama3}, {"llama-v3", llama3},
      {"llama3", llama3},          {"phi-2", {}},     {"qwen2", qwen2},      {"smollm", starcoder},
      {"starcoder", starcoder},    {"tekken", tekken}};
  return named(families, "pre-tokenizer", name);
}

void read_gguf_byte_level(const GgufVocabulary& source, Pipeline& pipeline) {
  const auto name = source.file().text(GgufVocabulary::key("pre"));
  if (!name) fail("it does not name its pre-tokenizer. Load the model's tokenizer.json instead");
  const ByteLevelFamily& family = family_named(*name);
  pipeline.vocabulary = vocabulary_of(source);
  read_gguf_roles(source, {.adds_bos = family.adds_bos}, pipeline);

  if (family.uses_nfc) pipeline.normalizer = {unicode_normalizer(NormalForm::nfc)};
  pipeline.pre_tokenizer = byte_level_pre_tokenizer(false, family.pattern.empty());
  if (family.isolates_digits || !family.pattern.empty()) {
    Pattern pattern =
        family.isolates_digits ? char_pattern(is_numeric) : regex_pattern(family.pattern);
    pipeline.pre_tokenizer.insert(pipeline.pre_tokenizer.begin(),
                                  split_step(std::move(pattern), SplitBehavior::isolated));
  }
  const std::vector<std::string_view> listed = source.file().texts(GgufVocabulary::key("merges"));
  if (listed.empty()) fail("its tokenizer has no merges");
  BpeMerges merges;
  merges.reserve(listed.size());
  for (std::size_t rank = 0; rank < listed.size(); ++rank) {
    const auto [left, right] = split_merge(listed[rank]);
    add_merge(merges, *pipeline.vocabulary, left, right, rank);
  }
  pipeline.model =
      bpe_model(pipeline.vocabulary, std::move(merges), {.ignore_merges = family.ignores_merges});
  pipeline.decoder = {byte_level_decoder()};
}

/// SentencePiece's BPE lists no merges. Any two tokens merge if they form a third, and the one with
/// the highest score is formed first.
BpeMerges merges_by_score(const GgufVocabulary& source, const Vocabulary& vocabulary) {
  const std::vector<double> scores = source.scores();
  std::vector<double> descending = scores;
  std::ranges::sort(descending, std::greater());
  BpeMerges merges;
  for (TokenId id = 0; id < source.size(); ++id) {
    if (!source.has_type(id, GgufTokenType::normal)) continue;
    const auto rank = static_cast<std::uint32_t>(
        std::ranges::lower_bound(descending, scores[id], std::greater()) - descending.begin());
    const std::string_view token = *vocabulary.token_of(id);
    for (std::size_t middle = 1; middle < token.size(); ++middle) {
      if (is_continuation(token[middle])) continue;
      const TokenId left = vocabulary.id_of(token.substr(0, middle));
      const TokenId right = left == no_token ? no_token : vocabulary.id_of(token.substr(middle));
      if (right != no_token) merges[pair_key(left, right)] = {rank, id};
    }
  }
  return merges;
}

void read_gguf_sentencepiece_bpe(const GgufVocabulary& source, Pipeline& pipeline) {
  pipeline.vocabulary = vocabulary_of(source);
  read_gguf_roles(source, {.bos = 1, .eos = 2, .unknown = 0, .adds_bos = true}, pipeline);
  const std::string mark(space_mark);
  pipeline.normalizer = {replace_normalizer(literal_pattern(" "), mark)};
  pipeline.decoder = {metaspace_decoder(mark, false), byte_fallback_decoder()};
  if (source.flag("add_space_prefix", true)) {
    pipeline.normalizer.push_back(prepend_normalizer(mark));
    pipeline.decoder.push_back(strip_start_decoder(" ", 1));
  }
  BpeOptions options{.fuse_unk = true, .byte_fallback = true};
  if (const TokenId id = source.id_of("unknown", 0); id != no_token) {
    options.unk_token = source.token(id);
  }
  pipeline.model = bpe_model(pipeline.vocabulary, merges_by_score(source, *pipeline.vocabulary),
                             std::move(options));
}

void read_gguf_unigram(const GgufVocabulary& source, Pipeline& pipeline) {
  constexpr GgufDefaults t5{.eos = 1, .unknown = 2, .padding = 0, .adds_eos = true};
  pipeline.vocabulary = vocabulary_of(source);
  read_gguf_roles(source, t5, pipeline);
  const Bytes charsmap = source.file().bytes(GgufVocabulary::key("precompiled_charsmap"));
  if (!charsmap.empty()) pipeline.normalizer = {precompiled_normalizer(as_text(charsmap))};
  const std::string mark(space_mark);
  const bool adds_space = source.flag("add_space_prefix", false);
  pipeline.pre_tokenizer = metaspace_pre_tokenizer(
      mark, adds_space ? PrependScheme::always : PrependScheme::never, true);
  if (source.flag("remove_extra_whitespaces", false)) {
    // All whitespace goes, and each word then gets one space back.
    if (!adds_space) fail("remove_extra_whitespaces without add_space_prefix is not supported");
    pipeline.pre_tokenizer.insert(pipeline.pre_tokenizer.begin(),
                                  split_step(char_pattern(is_whitespace), SplitBehavior::removed));
  }
  pipeline.model = unigram_model(pipeline.vocabulary, source.scores(),
                                 {.unk_id = source.id_of("unknown", t5.unknown)});
  pipeline.decoder = {metaspace_decoder(mark, adds_space)};
}

void read_gguf_wordpiece(const GgufVocabulary& source, Pipeline& pipeline) {
  constexpr GgufDefaults bert{.bos = 101, .unknown = 100, .padding = 0};
  constexpr TokenId bert_separator = 102;
  // The file marks the tokens that start a word, where BERT marks those that continue one.
  pipeline.vocabulary = vocabulary_of(source, [&](TokenId id) {
    const std::string token = source.token(id);
    if (token.starts_with(space_mark)) return token.substr(space_mark.size());
    const bool is_reserved = (token.starts_with('[') && token.ends_with(']')) ||
                             !source.has_type(id, GgufTokenType::normal);
    return is_reserved ? token : "##" + token;
  });
  read_gguf_roles(source, bert, pipeline);
  const TokenId cls = source.id_of("cls", source.id_of("bos", bert.bos));
  const TokenId sep = source.id_of("seperator", bert_separator);
  if (cls == no_token || sep == no_token) fail("its tokenizer lacks a [CLS] or a [SEP] token");
  pipeline.templates = bert_templates(cls, sep);
  // The file does not say whether the model is cased, but an uncased one has no capitals.
  const bool is_uncased = pipeline.vocabulary->id_of("A") == no_token;
  pipeline.normalizer = bert_normalizer({.strip_accents = is_uncased, .lowercase = is_uncased});
  pipeline.pre_tokenizer = bert_pre_tokenizer();
  pipeline.model =
      wordpiece_model(*pipeline.vocabulary, {.unk_id = source.id_of("unknown", bert.unknown)});
  pipeline.decoder = {wordpiece_decoder("##", true)};
}

}  // namespace

Pipeline read_gguf_tokenizer(Bytes bytes) {
  static const ByName<void (*)(const GgufVocabulary&, Pipeline&)> readers{
      {"bert", read_gguf_wordpiece},
      {"gpt2", read_gguf_byte_level},
      {"llama", read_gguf_sentencepiece_bpe},
      {"t5", read_gguf_unigram}};
  const gguf::File file(bytes);
  const GgufVocabulary source(file);
  Pipeline pipeline;
  named(readers, "tokenizer model", *file.text(GgufVocabulary::key("model")))(source, pipeline);

  for (TokenId id = 0; id < source.size(); ++id) {
    const bool is_special =
        source.has_type(id, GgufTokenType::control) || source.has_type(id, GgufTokenType::unknown);
    if (is_special || source.has_type(id, GgufTokenType::user_defined)) {
      pipeline.added_tokens.add(
          {.content = std::string(*pipeline.vocabulary->token_of(id)), .is_special = is_special},
          *pipeline.vocabulary, pipeline.normalizer);
    }
  }
  if (const auto chat_template = file.text("tokenizer.chat_template")) {
    if (valid_prefix(*chat_template) < chat_template->size()) {
      fail("its chat template is not valid UTF-8");
    }
    pipeline.chat_template = *chat_template;
  }
  return pipeline;
}

}  // namespace plait::tokenizing
