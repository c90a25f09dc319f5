// TensorFlow's checkpoints, which it calls tensor bundles. One is named by a prefix, and consists
// of PREFIX.index and files such as PREFIX.data-00000-of-00001.
#pragma once

#include <filesystem>

#include "plait/tensor.hpp"

namespace plait::tensorflow {

bool is_checkpoint(const std::filesystem::path& prefix);
/// The checkpoint's tensors, on the CPU. Tensors that were saved in slices are reassembled, and
/// strings are left out.
TensorMap read_checkpoint(const std::filesystem::path& prefix);

}  // namespace plait::tensorflow
