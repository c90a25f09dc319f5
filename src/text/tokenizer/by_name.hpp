// The readers' tables of what a file can name.
#pragma once

#include <fmt/format.h>

#include <map>
#include <ranges>
#include <string_view>

#include "core/support/fail.hpp"

namespace plait::tokenizing {

template <class Value>
using ByName = std::map<std::string_view, Value>;

/// Throws for an unknown name, and lists the known ones. `what` is a noun such as "decoder".
template <class Value>
const Value& named(const ByName<Value>& table, std::string_view what, std::string_view name) {
  const auto found = table.find(name);
  if (found == table.end()) {
    fail("the {} \"{}\" is not supported; these are: {}", what, name,
         fmt::join(std::views::keys(table), ", "));
  }
  return found->second;
}

}  // namespace plait::tokenizing
