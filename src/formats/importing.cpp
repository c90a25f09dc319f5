#include "formats/importing.hpp"

#include <fmt/format.h>

#include "core/fail.hpp"

namespace plait {

void Gaps::add(const std::string& feature, std::string_view user) {
  users_[feature].emplace_back(user);
}

std::string Gaps::list(std::string_view unit) const {
  std::string message;
  for (const auto& [feature, users] : users_) {
    message += fmt::format("\n  {}, in {} \"{}\"", feature, unit, users.front());
    if (users.size() > 1) message += fmt::format(" and {} more", users.size() - 1);
  }
  return message;
}

void Gaps::require_none(std::string_view unit, std::string_view advice) const {
  if (!empty()) fail("it uses what plait does not support:{}\n{}", list(unit), advice);
}

}  // namespace plait
