// A Hugging Face folder. The files beside tokenizer.json give tokens their roles and hold the chat
// template. They change the ids of a text only where a vocab.txt stands in for it.
#include <algorithm>
#include <array>

#include "formats/common/file.hpp"
#include "formats/common/json.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace plait::tokenizing {
namespace {

constexpr std::array token_roles{"bos_token", "eos_token", "pad_token", "unk_token",
                                 "sep_token", "cls_token", "mask_token"};

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// An empty object if there is no such file.
Json read_settings(const std::filesystem::path& path) {
  if (!is_present(path)) return Json::object();
  return parse_file(path, [](Bytes bytes) {
    Json settings = read_json(as_text(bytes), "it");
    if (!settings.is_object()) fail("it is not a JSON object");
    return settings;
  });
}

/// A token is a string, or an object with the string as its "content".
void read_roles(const Json& settings, Pipeline& pipeline) {
  for (const char* role : token_roles) {
    Json token = settings.value(role, Json());
    if (token.is_object()) token = token.value("content", Json());
    if (token.is_string()) pipeline.special_tokens[role] = token;
  }
}

/// The model's config.json has ids, which older folders give nowhere else.
void read_missing_roles(const Json& config, Pipeline& pipeline) {
  for (const std::string role : {"bos_token", "eos_token", "pad_token"}) {
    const Json id = config.value(role + "_id", Json());
    const auto token = id.is_number_integer() ? pipeline.token_of(id) : std::nullopt;
    if (token) pipeline.special_tokens.emplace(role, *token);
  }
}

/// The setting is one template, or a list of named ones.
std::optional<std::string> default_template(const Json& setting) {
  if (setting.is_string()) return setting.get<std::string>();
  for (const Json& each : setting) {
    if (each.is_object() && each.value("name", Json()) == "default") {
      return default_template(each.value("template", Json()));
    }
  }
  return std::nullopt;
}

std::string read_template_file(Bytes bytes) {
  if (valid_prefix(as_text(bytes)) < bytes.size()) fail("it is not valid UTF-8");
  return std::string(as_text(bytes));
}

/// Other tokenizers have a vocab.txt too, and split a text in their own ways.
bool has_plain_word_list(const std::filesystem::path& folder, const Json& settings,
                         const Json& config) {
  const Json kind = settings.value(
      "tokenizer_class", config.value("tokenizer_class", config.value("model_type", Json())));
  const Json plain{"bert",
                   "distilbert",
                   "BertTokenizer",
                   "BertTokenizerFast",
                   "DistilBertTokenizer",
                   "DistilBertTokenizerFast"};
  return is_present(folder / "vocab.txt") && std::ranges::count(plain, kind) > 0 &&
         read_settings(folder / "added_tokens.json").empty();
}

}  // namespace

Pipeline read_tokenizer_folder(const std::filesystem::path& folder) {
  const Json settings = read_settings(folder / "tokenizer_config.json");
  const Json config = read_settings(folder / "config.json");
  const bool has_json = is_present(folder / "tokenizer.json");
  if (!has_json && !has_plain_word_list(folder, settings, config)) {
    fail(
        "cannot read a tokenizer from {0}: the folder has no tokenizer.json. Download that file "
        "from the model's repository. If it has none, this writes one: "
        "transformers.AutoTokenizer.from_pretrained(\"{0}\").save_pretrained(\"{0}\")",
        folder.string());
  }
  Pipeline pipeline = has_json ? parse_file(folder / "tokenizer.json", read_tokenizer_json)
                               : parse_file(folder / "vocab.txt", [&](Bytes bytes) {
                                   return read_word_list(bytes, settings);
                                 });

  // As in transformers, the older file wins unless the newer one lists the added tokens.
  const Json older = read_settings(folder / "special_tokens_map.json");
  const bool prefers_settings = settings.contains("added_tokens_decoder");
  read_roles(prefers_settings ? older : settings, pipeline);
  read_roles(prefers_settings ? settings : older, pipeline);
  read_missing_roles(config, pipeline);

  if (!pipeline.padding.id && settings.value("padding_side", Json()) == "left") {
    pipeline.padding.side = TextSide::left;
  }
  if (pipeline.truncation.max_length == 0 && settings.value("truncation_side", Json()) == "left") {
    pipeline.truncation.side = TextSide::left;
  }
  const std::filesystem::path template_file = folder / "chat_template.jinja";
  pipeline.chat_template = is_present(template_file)
                               ? parse_file(template_file, read_template_file)
                               : default_template(settings.value("chat_template", Json()));
  return pipeline;
}

}  // namespace plait::tokenizing
