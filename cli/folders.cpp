#include "folders.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <map>
#include <ranges>
#include <set>

#include "commands.hpp"

namespace plait::cli {
namespace {

constexpr std::string_view digits = "0123456789";
/// The characters that separate words, or a name from its number.
constexpr std::string_view punctuation = " \t_-.,:;)\"'";

/// In lower case, with one space between words: "Sea_Lion" is "sea lion".
std::string normalized(std::string_view name) {
  std::string text;
  for (const char c : name) {
    if (punctuation.find(c) == std::string_view::npos) {
      text += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    } else if (!text.empty() && text.back() != ' ') {
      text += ' ';
    }
  }
  if (text.ends_with(' ')) text.pop_back();
  return text;
}

std::optional<std::int64_t> number_in(std::string_view text) {
  std::int64_t number = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole = error == std::errc() && stop == text.data() + text.size();
  return is_whole && number >= 0 ? std::optional(number) : std::nullopt;
}

/// Splits a name into its leading id (a number, or a WordNet id such as n01440764) and the rest.
/// The id is empty if the name has none.
std::pair<std::string_view, std::string_view> split_id(std::string_view name) {
  const std::size_t cut = std::min(name.find_first_of(punctuation), name.size());
  const std::string_view word = name.substr(0, cut);
  if (!number_in(word.substr(word.starts_with('n') ? 1 : 0))) return {{}, name};
  return {word, name.substr(cut)};
}

/// Finds classes by name: first exactly, then normalised, then by a part of the label.
class LabelIndex {
 public:
  explicit LabelIndex(const Labels& labels) {
    std::set<std::string_view> ids;
    std::vector<std::optional<std::int64_t>> numbers;
    for (const std::string& label : labels) {
      ids.insert(split_id(label).first);
      numbers.push_back(number_in(split_id(label).first));
    }
    // Unless every label has a unique id, a number is just part of the name, as in "20 km/h".
    const bool has_ids = ids.size() == labels.size() && !ids.contains("");
    // If the ids are out of order, a class could be a label's id or its position.
    const bool is_shuffled = has_ids && !std::ranges::is_sorted(numbers);
    for (std::int64_t i = 0; i < std::ssize(labels); ++i) {
      const auto [id, rest] = split_id(labels[i]);
      exact_[labels[i]].insert(i);
      normalized_[normalized(labels[i])].insert(i);
      if (is_shuffled) continue;
      parts_[normalized(rest)].insert(i);
      if (has_ids) parts_[normalized(id)].insert(i);
      // ImageNet's lines list synonyms.
      for (const auto synonym : std::views::split(rest, ','))
        parts_[normalized({synonym.begin(), synonym.end()})].insert(i);
    }
    normalized_.erase("");
    parts_.erase("");
  }

  [[nodiscard]] std::set<std::int64_t> classes_named(const std::string& folder) const {
    if (exact_.contains(folder)) return exact_.at(folder);
    const std::string whole = normalized(folder);
    if (normalized_.contains(whole)) return normalized_.at(whole);
    if (parts_.contains(whole)) return parts_.at(whole);
    const std::string rest = normalized(split_id(folder).second);
    return normalized_.contains(rest) ? normalized_.at(rest) : std::set<std::int64_t>();
  }

 private:
  using Table = std::map<std::string, std::set<std::int64_t>>;
  Table exact_;
  Table normalized_;
  Table parts_;
};

/// The numbers of names that differ only in a trailing number, such as n01440764 or class_3, or
/// of the names a, b, c... Empty for any other names.
std::vector<std::int64_t> serial_numbers(const Labels& names) {
  const auto stem = [](std::string_view name) {
    return name.substr(0, name.find_last_not_of(digits) + 1);
  };
  std::vector<std::int64_t> numbers;
  for (const std::string& name : names) {
    const std::optional<std::int64_t> number = number_in(name.substr(stem(name).size()));
    if (number && stem(name) == stem(names.front())) {
      numbers.push_back(*number);
    } else if (normalized(name) == std::string(1, static_cast<char>('a' + numbers.size()))) {
      numbers.push_back(std::ssize(numbers));
    } else {
      return {};
    }
  }
  return numbers;
}

/// Whether the labels are auto-generated, such as LABEL_0, LABEL_1...
bool are_placeholders(const Labels& labels) {
  return std::ranges::equal(serial_numbers(labels),
                            std::views::iota(0, static_cast<int>(labels.size())));
}

/// Throws unless the sorted folders can safely be assumed to be in the training order.
void require_order(const Labels& folders, const Labels& labels, std::int64_t classes) {
  if (std::ssize(folders) != classes) {
    fail(
        "there are {} folders for the model's {} classes: name them as the classes, with --labels, "
        "or by their indices",
        folders.size(), classes);
  }
  const std::vector<std::int64_t> numbers = serial_numbers(folders);
  if (numbers.empty() && !are_placeholders(labels)) {
    fail(R"(no folder is named as a class: the first folder is "{}", and the first class "{}". )"
         "Name them alike, or the folders by their indices",
         folders.front(), labels.front());
  }
  if (const auto later = std::ranges::is_sorted_until(numbers); later != numbers.end()) {
    const auto i = later - numbers.begin();
    fail(R"(the folder "{}" comes before "{}" by name, but not by number: name the folders as the )"
         "classes, with --labels, or by their indices from 0",
         folders[i - 1], folders[i]);
  }
}

/// The class that one matching rule assigns to each folder, if any.
using Choices = std::vector<std::optional<std::int64_t>>;

Choices by_name(const Labels& folders, const Labels& labels) {
  const LabelIndex index(labels);
  Choices choices;
  for (const std::string& folder : folders) {
    const std::set<std::int64_t> found = index.classes_named(folder);
    if (found.size() > 1) {
      const std::array pair{*found.begin(), *found.rbegin()};
      fail(R"(the folder "{}" may be class {}, "{}", or class {}, "{}")", folder, pair[0],
           labels[pair[0]], pair[1], labels[pair[1]]);
    }
    choices.push_back(found.empty() ? std::nullopt : std::optional(*found.begin()));
  }
  return choices;
}

Choices by_index(const Labels& folders, std::int64_t classes) {
  Choices choices;
  for (const std::string& folder : folders) {
    const std::optional<std::int64_t> index = number_in(folder);
    choices.push_back(index < classes ? index : std::nullopt);
  }
  return choices;
}

Labels folder_of_each_class(const Labels& folders, const Choices& choices, std::int64_t classes) {
  Labels result(classes);
  for (std::size_t i = 0; i < folders.size(); ++i) {
    std::string& folder = result[choices[i].value()];
    if (!folder.empty())
      fail(R"(the folders "{}" and "{}" both stand for class {})", folder, folders[i],
           choices[i].value());
    folder = folders[i];
  }
  return result;
}

bool has_all(const Choices& choices) {
  return std::ranges::count(choices, std::optional<std::int64_t>()) == 0;
}

}  // namespace

FolderMatch match_folders(const Labels& folders, const Labels& labels, std::int64_t classes) {
  const Choices named = by_name(folders, labels);
  if (has_all(named)) return {folder_of_each_class(folders, named, classes), "name"};
  const Choices indexed = by_index(folders, classes);
  for (std::size_t i = 0; i < folders.size(); ++i) {
    if (!named[i] || (has_all(indexed) && named[i] == indexed[i])) continue;
    const auto unmatched = std::ranges::find(named, std::optional<std::int64_t>()) - named.begin();
    fail(R"(the folder "{}" is not among the model's class names, although "{}" is)",
         folders[unmatched], folders[i]);
  }
  if (has_all(indexed)) return {folder_of_each_class(folders, indexed, classes), "index"};
  require_order(folders, labels, classes);
  return {folders, "order"};
}

}  // namespace plait::cli
