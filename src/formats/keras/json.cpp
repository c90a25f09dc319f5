// The only file of this importer that sees the JSON library, which is slow to compile.
#include "formats/common/json.hpp"

#include <array>
#include <limits>

#include "core/support/fail.hpp"
#include "formats/keras/value.hpp"

namespace plait::keras {
namespace {

/// Python writes these literals, which JSON lacks. They are passed through the parser as strings
/// that start with a NUL.
constexpr std::array<std::pair<std::string_view, double>, 3> words{{
    {"NaN", std::numeric_limits<double>::quiet_NaN()},
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()},
}};

std::string with_words_quoted(std::string_view text) {
  std::string result;
  bool quoted = false;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(
        words, [&](const auto& each) { return !quoted && text.starts_with(each.first); });
    if (word != words.end()) {
      result += fmt::format(R"("\u0000{}")", word->first);
      text.remove_prefix(word->first.size());
      continue;
    }
    quoted ^= text.front() == '"';
    const std::string_view part = text.substr(0, text.front() == '\\' ? 2 : 1);
    result += part;
    text.remove_prefix(part.size());
  }
  return result;
}

KerasValue unmarked(const KerasValue& object) {
  const KerasValue kind = object["class_name"];
  const KerasValue config = object["config"];
  if (kind == "__tuple__") return config.given() ? config["value"] : object["items"];
  if (kind == "TensorShape") return object["items"];
  if (kind != "__numpy__" && kind != "__tensor__") return object;
  const Tensor array = config["value"].tensor();
  // NumPy's default of float64 would promote all later results, which does not happen in Keras.
  return is_floating(array.dtype()) || config["dtype"] == "float64"
             ? array.astype(DType::float32)
             : array.astype(parse_dtype(config["dtype"].text()));
}

KerasValue converted(const Json& json) {
  if (json.is_boolean()) return KerasValue(json.get<bool>());
  if (json.is_number_integer()) return KerasValue(json.get<std::int64_t>());
  if (json.is_number()) return KerasValue(json.get<double>());
  if (json.is_string()) {
    const auto& text = json.get_ref<const std::string&>();
    for (const auto& [word, number] : words) {
      if (text.starts_with('\0') && text.ends_with(word) && text.size() == word.size() + 1)
        return KerasValue(number);
    }
    return KerasValue(text);
  }
  if (json.is_array()) {
    KerasValue::List items;
    for (const Json& item : json) items.push_back(converted(item));
    return items;
  }
  if (!json.is_object()) return {};
  KerasValue::Dict items;
  for (const auto& [key, item] : json.items()) items.emplace(key, converted(item));
  return unmarked(items);
}

}  // namespace

KerasValue parse_json(std::string_view text) {
  return converted(read_json(with_words_quoted(text), "it is damaged: its configuration"));
}

}  // namespace plait::keras
