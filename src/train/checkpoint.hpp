// What fit() needs of checkpoints beyond their public functions.
#pragma once

#include "plait/checkpoint.hpp"

namespace plait {

/// Throws what save_checkpoint() would throw for a parameter outside the model.
void require_complete_checkpoints(const nn::Module& model, const optim::Optimizer& optimizer);

/// The two steps of load_checkpoint(). The second needs the path only for error messages.
TensorMap read_checkpoint(const std::filesystem::path& path);
TensorMap restore_checkpoint(const TensorMap& all, const std::filesystem::path& path,
                             nn::Module& model, const CheckpointOptions& options);

}  // namespace plait
