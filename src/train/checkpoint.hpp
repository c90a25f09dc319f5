// What fit() needs of checkpoints beyond their public functions.
#pragma once

#include "plait/checkpoint.hpp"
#include "train/scoring.hpp"

namespace plait {

/// A section is a map of tensors that is stored in a larger one under a prefix.
void put_section(TensorMap& whole, const std::string& prefix, const TensorMap& section);
TensorMap get_section(const TensorMap& whole, const std::string& prefix);

/// Throws what save_checkpoint() would throw for a parameter outside the model.
void require_complete_checkpoints(const nn::Module& model, const optim::Optimizer& optimizer);

/// The two steps of load_checkpoint(). The second needs the path only for error messages.
TensorMap read_checkpoint(const std::filesystem::path& path);
TensorMap restore_checkpoint(const TensorMap& all, const std::filesystem::path& path,
                             nn::Module& model, const CheckpointOptions& options);

/// What fit() adds to a checkpoint: its position in the data, and its scores so far.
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
