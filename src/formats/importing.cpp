#include "formats/importing.hpp"

#include <fmt/format.h>

#include "core/fail.hpp"

namespace plait {

void Gaps::add(const std::string& feature, std::string_view user) {
  users_[feature].emplace_back(user);
}

void Gaps::require_none(std::string_view unit, std::string_view advice) const {
  if (users_.empty()) return;
  std::string message = "it uses what plait does not support:";
  for (const auto& [feature, users] : users_) {
    message += fmt::format("\n  {}, in {} \"{}\"", feature, unit, users.front());
    if (users.size() > 1) message += fmt::format(" and {} more", users.size() - 1);
  }
  fail("{}\n{}", message, advice);
}

}  // namespace plait
