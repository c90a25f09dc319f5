// What all importers share.
//
// load() calls an importer with the CPU as the default device and with gradients on, gives its
// errors the file's name, and sets the definition's device and dtype.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/definition.hpp"
#include "model/specs.hpp"

namespace plait {

/// What a model uses and plait lacks, collected so that it is told all at once.
class UnsupportedFeatures {
 public:
  /// `user` is the name of the node or layer that has `feature`.
  void add(const std::string& feature, std::string_view user);
  [[nodiscard]] bool empty() const { return users_.empty(); }
  /// A line for each feature, with a break before it.
  [[nodiscard]] std::string list(std::string_view unit) const;
  /// Throws if there is any. `unit` is what the format calls a user: "node".
  void require_none(std::string_view unit, std::string_view advice) const;

 private:
  std::map<std::string, std::vector<std::string>> users_;
};

}  // namespace plait
