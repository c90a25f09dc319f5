// Class names, from lines of text or from JSON.
#include <algorithm>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "plait/io.hpp"

namespace plait {
namespace {

using Labels = std::vector<std::string>;

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

bool is_utf8_text(std::string_view text) {
  try {
    static_cast<void>(Json(text).dump());
  } catch (const Json::type_error&) {
    return false;
  }
  return text.find('\0') == std::string_view::npos;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// A blank line between names is a class without one, since dropping it would shift the rest.
Labels parse_lines(std::string_view text) {
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  Labels labels;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    labels.emplace_back(trim(line));
    text.remove_prefix(line.size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  return labels;
}

Labels parse_json(std::string_view text) {
  const Json document = read_json(text, "it");
  const Json& table = document.contains("id2label") ? document["id2label"] : document;
  Labels labels;
  for (std::size_t index = 0; index < table.size(); ++index) {
    const std::string key = std::to_string(index);
    if (!table.is_array() && !table.contains(key)) {
      fail("it has no class {}: expected a list of names, or names by their index", index);
    }
    const Json& entry = table.is_array() ? table[index] : table[key];
    // Keras's imagenet_class_index.json has pairs of a WordNet id and a name.
    const Json& name = entry.is_array() && entry.size() == 2 ? entry[1] : entry;
    if (!name.is_string()) fail("the name of class {} is not a string", index);
    labels.push_back(name);
  }
  return labels;
}

}  // namespace

Labels load_labels(const std::filesystem::path& path) {
  return parse_file(path, [&](Bytes bytes) {
    const std::string_view text = as_text(bytes);
    if (!is_utf8_text(text)) fail_format(bytes, "UTF-8 text");
    Labels labels = suffix_of(path) == ".json" ? parse_json(text) : parse_lines(text);
    if (labels.empty()) fail("it holds no class names");
    return labels;
  });
}

}  // namespace plait
