// Bounds on what a file may ask of a rule, where no op would check it in time.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/support/fail.hpp"
#include "core/tensor/layout.hpp"

namespace plait {

/// `count`, for a rule that loops or allocates by it. `what` names it: "num_split".
inline std::int64_t checked_count(std::string_view what, std::int64_t count) {
  // Above what any model has, and few enough to be gone through in seconds.
  constexpr std::int64_t most = 1'000'000;
  if (count < 0 || count > most) fail("{} must be from 0 to {}, not {}", what, most, count);
  return count;
}

/// An axis of a tensor whose rank may be unknown, for a rule that computes with it.
inline int checked_axis(std::int64_t axis) {
  constexpr std::int64_t highest_rank = most_tensor_axes;
  if (axis < -highest_rank || axis >= highest_rank) fail("axis {} is out of range", axis);
  return static_cast<int>(axis);
}

}  // namespace plait
