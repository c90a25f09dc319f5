// The functions that the scalar table calls and C lacks, written once for all dialects and types.
#pragma once

#include <string_view>
#include <vector>

#include "plait/dtype.hpp"

namespace plait::portable {

struct Helper {
  std::string_view name;
  /// One letter for each parameter.
  std::string_view parameters;
  /// Assignments of the form `name = expression`, and then the result.
  std::vector<std::string_view> steps;
};

/// Null if there is none for this dtype.
const Helper* find_helper(std::string_view name, DType dtype);

}  // namespace plait::portable
