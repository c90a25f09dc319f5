// String helpers for names and messages.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace plait {

/// Changes only ASCII letters.
std::string lower_case(std::string_view text);

/// The text that `spell` gives each item, with `separator` between them.
template <class Items, class Spell>
std::string join_strings(const Items& items, const Spell& spell,
                         std::string_view separator = ", ") {
  std::string text;
  std::string_view gap;
  for (const auto& item : items) text.append(std::exchange(gap, separator)).append(spell(item));
  return text;
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names);

/// Whether the last part of `name` is more than an automatic name: `op` and a number.
bool is_own_name(std::string_view name, std::string_view op);

class UniqueNames {
 public:
  /// Reserves and returns `wanted`, with a numeric suffix if it is already taken.
  std::string take(const std::string& wanted);

 private:
  /// Each taken name, and the last suffix that was tried for it.
  std::unordered_map<std::string, int> taken_;
};

}  // namespace plait
