// Several maps of tensors in one, each under a prefix of its own.
#pragma once

#include <string>

#include "plait/tensor.hpp"

namespace plait {

inline void put_section(TensorMap& whole, const std::string& prefix, const TensorMap& section) {
  for (const auto& [name, value] : section) whole.insert_or_assign(prefix + name, value);
}

inline TensorMap get_section(const TensorMap& whole, const std::string& prefix) {
  TensorMap section;
  for (const auto& [name, value] : whole) {
    if (name.starts_with(prefix)) section.emplace(name.substr(prefix.size()), value);
  }
  return section;
}

}  // namespace plait
