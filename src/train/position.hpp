// What fit() adds to a checkpoint: where it stands in the data, and what it has seen so far.
#pragma once

#include "train/scoring.hpp"

namespace plait {

struct Position {
  Progress progress;
  /// These belong to the present epoch, and mean something once it has had a step.
  std::uint64_t key = 0;
  Totals totals{};
  /// The number of examples, the batch size, whether they are shuffled, and the number of batches.
  /// With others, a count of steps would stand for other examples.
  std::vector<std::int64_t> batching;

  [[nodiscard]] TensorMap to_tensors() const;
  /// Throws if they are not from to_tensors(), or are from within an epoch of other batches.
  void restore(const TensorMap& tensors);
};

}  // namespace plait
