// What importers, exporters and graphs all do with names.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>

namespace plait {

/// Changes only the letters of ASCII.
std::string lower_case(std::string_view text);

bool is_among(std::string_view name, std::initializer_list<std::string_view> names);

/// Whether the last part of `name` says more than `op` and a number do.
bool is_own_name(std::string_view name, std::string_view op);

class UniqueNames {
 public:
  /// `wanted` if that is free, and else it with a number. It is taken from then on.
  std::string take(const std::string& wanted);

 private:
  /// With the last number that each was given.
  std::unordered_map<std::string, int> taken_;
};

}  // namespace plait
