// What fit() adds to a checkpoint: its position in the data, and its scores so far.
#pragma once

#include "train/scoring.hpp"

namespace plait {

struct Position {
  Progress progress;
  /// These belong to the current epoch, and are valid after its first step.
  std::uint64_t key = 0;
  Totals totals{};
  /// The number of examples, the batch size, whether they are shuffled, and the number of batches.
  /// If any of these changed, the step count would refer to different examples.
  std::vector<std::int64_t> batching;

  [[nodiscard]] TensorMap to_tensors() const;
  /// Throws if the tensors are not from to_tensors(), or were saved mid-epoch with different
  /// batching.
  void restore(const TensorMap& tensors);
};

}  // namespace plait
