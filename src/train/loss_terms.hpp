// What a loss or a metric is a mean over, as its graph or its tape tells. Whoever combines the
// values of several batches, or of several ranks' parts of one, has to weight them by that.
#pragma once

#include <optional>

#include "plait/tensor.hpp"

namespace plait {

/// If x divides one number by another that needs no gradient: that other.
Tensor divisor_of(const Tensor& x);

struct Extent {
  /// What the score was divided by. Undefined for a plain mean over the examples, and for a sum.
  Tensor count{};
  bool is_sum = false;
  /// The label that it leaves out.
  std::optional<std::int64_t> ignored{};
};
Extent extent_of(const Tensor& score);

}  // namespace plait
