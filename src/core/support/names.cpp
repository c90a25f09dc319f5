#include "core/support/names.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace plait {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](char c) {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  });
  return lower;
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool is_own_name(std::string_view name, std::string_view op) {
  name.remove_prefix(name.rfind('/') + 1);
  return !name.starts_with(op) ||
         name.find_first_not_of("_0123456789", op.size()) != std::string_view::npos;
}

std::string UniqueNames::take(const std::string& wanted) {
  std::string name = wanted;
  while (!taken_.try_emplace(name, 0).second) name = fmt::format("{}_{}", wanted, ++taken_[wanted]);
  return name;
}

}  // namespace plait
