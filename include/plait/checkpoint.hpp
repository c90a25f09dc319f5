// Checkpoints: everything needed to resume a training run, in one safetensors file. docs/fit.md
// describes the format.
#pragma once

#include <filesystem>
#include <optional>

#include "plait/module.hpp"
#include "plait/optim.hpp"

namespace plait {

/// What to save or restore in addition to the model.
struct CheckpointOptions {
  /// The global RNG state is saved and restored together with the optimiser.
  std::optional<optim::Optimizer> optimizer{};
  std::optional<optim::LRScheduler> schedule{};
};

/// Writes a checkpoint, and replaces the file atomically. `extra` holds any other tensors to save,
/// such as a position in the data. Throws if the optimiser has a parameter that the model lacks,
/// since its value would be lost.
void save_checkpoint(const std::filesystem::path& path, const nn::Module& model,
                     const CheckpointOptions& options = {}, const TensorMap& extra = {});

/// Restores the model and the objects in `options`, each on its current device. Returns the saved
/// `extra` tensors, on the CPU. Nothing changes if it throws.
TensorMap load_checkpoint(const std::filesystem::path& path, nn::Module& model,
                          const CheckpointOptions& options = {});

}  // namespace plait
