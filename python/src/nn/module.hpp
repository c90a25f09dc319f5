// What the containers need of nn.Module's binding.
#pragma once

#include "nn/layers.hpp"

namespace plait::python {

/// Module.__setattr__, which registers a variable or a module.
void set_attribute(nb::handle self, const std::string& name, nb::handle value);

template <class T>
std::vector<T> unnamed(const std::vector<std::pair<std::string, T>>& named) {
  std::vector<T> values;
  values.reserve(named.size());
  for (const auto& [name, value] : named) values.push_back(value);
  return values;
}

}  // namespace plait::python
