// Class names, from lines of text or from JSON.
#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "formats/common/file.hpp"
#include "formats/common/json.hpp"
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

/// A blank line between names is a class with an empty name, since dropping it would shift the
/// rest.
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

struct Numbered {
  std::size_t number = 0;
  std::string name;
};

/// A field of a table, without its quotes.
std::string unquoted(std::string_view field) {
  field = trim(field);
  if (field.size() < 2 || !field.starts_with('"') || !field.ends_with('"'))
    return std::string(field);
  std::string text;
  for (std::size_t i = 1; i + 1 < field.size(); i += field[i] == '"' ? 2 : 1) text += field[i];
  return text;
}

/// "3,cat", or "cat,3" if the number is not `first`.
std::optional<Numbered> numbered(std::string_view line, std::string_view separators, bool first) {
  const std::size_t cut = first ? line.find_first_of(separators) : line.find_last_of(separators);
  if (cut == std::string_view::npos) return std::nullopt;
  const std::string digits = unquoted(first ? line.substr(0, cut) : line.substr(cut + 1));
  Numbered entry{.name = unquoted(first ? line.substr(cut + 1) : line.substr(0, cut))};
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, entry.number);
  return error == std::errc() && stop == end ? std::optional(entry) : std::nullopt;
}

/// Parses the lines as a table. Empty unless each line has a distinct number.
std::vector<Numbered> table_of(const Labels& lines, std::string_view separators, bool first) {
  std::vector<Numbered> table;
  std::set<std::size_t> numbers;
  for (const std::string& line : lines) {
    const std::optional<Numbered> entry = numbered(line, separators, first);
    if (!entry || !numbers.insert(entry->number).second) return {};
    table.push_back(*entry);
  }
  return table;
}

/// Whether the numbers, in any order, count from 0 or from 1.
bool is_complete(const std::vector<Numbered>& table) {
  if (table.size() < 2) return false;
  const auto [least, most] = std::ranges::minmax(table, {}, &Numbered::number);
  return least.number <= 1 && most.number - least.number + 1 == table.size();
}

/// If the lines are a table of numbers and names, returns the names in that order. Otherwise
/// returns the lines.
Labels by_their_numbers(Labels lines) {
  static constexpr std::string_view separators = ",;:\t";
  Labels rows = lines;
  std::erase_if(rows, [](const std::string& row) {
    return row.find_first_not_of(separators) == std::string::npos;
  });
  // A heading names both columns, and has no number.
  if (!rows.empty() && rows[0].find_first_of(separators) != std::string::npos &&
      rows[0].find_first_of("0123456789") == std::string::npos)
    rows.erase(rows.begin());
  for (const bool first : {true, false}) {
    std::vector table = table_of(rows, separators, first);
    // Names such as 1:00 and 2:00 only look like a table.
    if (!is_complete(table) ||
        std::ranges::count(table, table[0].name, &Numbered::name) == std::ssize(table))
      continue;
    std::ranges::sort(table, {}, &Numbered::number);
    lines.clear();
    for (Numbered& entry : table) lines.push_back(std::move(entry.name));
    return lines;
  }
  // A number before a space may be part of the name, as in "2 stars". That is also likely if the
  // lines are sorted as text, as folder names are.
  const std::vector table = table_of(lines, " ", true);
  if (is_complete(table) && !std::ranges::is_sorted(table, {}, &Numbered::number) &&
      !std::ranges::is_sorted(lines)) {
    fail(
        "its lines start with numbers that are out of order: if those are indices, put a comma "
        "after each, and if not, write the names as a JSON list");
  }
  return lines;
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
    const bool is_json = suffix_of(path) == ".json";
    Labels labels = is_json ? parse_json(text) : parse_lines(text);
    if (labels.empty()) fail("it holds no class names");
    return is_json ? labels : by_their_numbers(std::move(labels));
  });
}

}  // namespace plait
