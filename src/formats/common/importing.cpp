#include "formats/common/importing.hpp"

#include <fmt/format.h>

#include "core/support/fail.hpp"

namespace plait {

void UnsupportedFeatures::add(const std::string& feature, std::string_view user) {
  users_[feature].emplace_back(user);
}

std::string UnsupportedFeatures::list(std::string_view unit) const {
  std::string message;
  for (const auto& [feature, users] : users_) {
    message += fmt::format("\n  {}, in {} \"{}\"", feature, unit, users.front());
    if (users.size() > 1) message += fmt::format(" and {} more", users.size() - 1);
  }
  return message;
}

void UnsupportedFeatures::require_none(std::string_view unit, std::string_view advice) const {
  if (!empty()) fail("it uses what plait does not support:{}\n{}", list(unit), advice);
}

}  // namespace plait
