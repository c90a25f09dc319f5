// Bounds on the counts and axes that a file gives to a rule, where no op would check them in time.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/support/fail.hpp"
#include "core/tensor/layout.hpp"

namespace plait {

/// Returns `count` if a rule can safely loop or allocate that often. `what` names it in the error,
/// as in "num_split".
inline std::int64_t checked_count(std::string_view what, std::int64_t count) {
  // More than any real model has, yet few enough to process in seconds.
  constexpr std::int64_t most = 1'000'000;
  if (count < 0 || count > most) fail("{} must be from 0 to {}, not {}", what, most, count);
  return count;
}

/// Bounds an axis of a tensor whose rank may be unknown, so that a rule can do arithmetic on it.
inline int checked_axis(std::int64_t axis) {
  constexpr std::int64_t highest_rank = most_tensor_axes;
  if (axis < -highest_rank || axis >= highest_rank) fail("axis {} is out of range", axis);
  return static_cast<int>(axis);
}

}  // namespace plait
