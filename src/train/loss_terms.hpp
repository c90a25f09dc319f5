// Infers from its graph or tape what a loss or a metric is a mean over. Values from several
// batches, or from several ranks' parts of one batch, must be weighted by that count when combined.
#pragma once

#include <optional>

#include "plait/tensor.hpp"

namespace plait {

/// If x is a scalar divided by a value that needs no gradient, returns that divisor.
Tensor divisor_of(const Tensor& x);

struct Extent {
  /// What the score was divided by. Undefined for a plain mean over the examples, and for a sum.
  Tensor count{};
  bool is_sum = false;
  /// The label that the score ignores.
  std::optional<std::int64_t> ignored{};
};
Extent extent_of(const Tensor& score);

}  // namespace plait
