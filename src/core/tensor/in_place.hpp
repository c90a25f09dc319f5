// Values that remember where they were read from, so that `+=` on one is not lost.
#pragma once

#include <optional>
#include <string>

#include "core/graph/node.hpp"

namespace plait {

struct ReadFrom {
  Tensor gradient_cell{};
  std::optional<std::string> state_name{};
};

/// read() of a gradient variable. An in-place update of the result assigns that variable.
Tensor read_gradient(const Tensor& cell);

/// snapshot(), as the entry `name` of a state_dict(). An in-place update of the result throws.
Tensor state_entry(const std::string& name, const Tensor& variable);

}  // namespace plait
