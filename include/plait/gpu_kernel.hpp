// A kernel of your own, as an op. docs/devices.md shows one in each language.
#pragma once

#include <optional>
#include <string>

#include "plait/tensor.hpp"

namespace plait {

struct KernelOptions {
  /// The blocks of the launch, and the threads of each. Both have one to three axes. WGSL states
  /// its threads itself.
  Shape blocks{1};
  Shape threads{1};
  /// Of the result. The defaults are those of the first input.
  std::optional<Shape> shape{};
  std::optional<DType> dtype{};
};

/// Launches the kernel `entry` of `source`, which is in the language of the inputs' device: CUDA
/// C++, OpenCL C or WGSL. Its parameters are the inputs and then the result, all row-major. It must
/// write all of the result and none of the inputs. custom_function() can give it a gradient.
Tensor run_kernel(const std::string& source, const std::string& entry, const Tensors& inputs,
                  const KernelOptions& options);

}  // namespace plait
