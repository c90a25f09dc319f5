// All that a run needs to go on where it stopped, in one safetensors file. docs/fit.md has the
// format.
#pragma once

#include <filesystem>
#include <optional>

#include "plait/module.hpp"
#include "plait/optim.hpp"

namespace plait {

/// What is saved or restored beside the model.
struct CheckpointOptions {
  /// The process's random state goes with it.
  std::optional<optim::Optimizer> optimizer{};
  std::optional<optim::LRScheduler> schedule{};
};

/// Replaces the file in one step. `extra` is yours: a position in the data, say. Throws if the
/// optimiser has a parameter that the model lacks, since its value would be lost.
void save_checkpoint(const std::filesystem::path& path, const nn::Module& model,
                     const CheckpointOptions& options = {}, const TensorMap& extra = {});

/// Restores what it is given, on the device that each is on, and returns `extra` on the CPU.
/// Nothing changes if it throws.
TensorMap load_checkpoint(const std::filesystem::path& path, nn::Module& model,
                          const CheckpointOptions& options = {});

}  // namespace plait
