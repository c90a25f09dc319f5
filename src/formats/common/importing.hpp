// What all importers share.
//
// load() calls an importer with the CPU as the default device and with gradients on. It adds the
// file's name to errors, and sets the definition's device and dtype.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/definition.hpp"
#include "model/specs.hpp"

namespace plait {

/// Collects the features that a model uses and plait lacks, so that one error can list them all.
class UnsupportedFeatures {
 public:
  /// `user` is the name of the node or layer that has `feature`.
  void add(const std::string& feature, std::string_view user);
  [[nodiscard]] bool empty() const { return users_.empty(); }
  /// A line for each feature, each preceded by a newline.
  [[nodiscard]] std::string list(std::string_view unit) const;
  /// Throws if any feature was added. `unit` is the format's word for a user, such as "node".
  void require_none(std::string_view unit, std::string_view advice) const;

 private:
  std::map<std::string, std::vector<std::string>> users_;
};

}  // namespace plait
