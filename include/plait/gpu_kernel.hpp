// Running a custom GPU kernel as an op. docs/devices.md has an example in each language.
#pragma once

#include <optional>
#include <string>

#include "plait/tensor.hpp"

namespace plait {

struct KernelOptions {
  /// The number of blocks to launch, along one to three axes.
  Shape blocks{1};
  /// The threads of each block, along one to three axes. WGSL declares these in its source instead.
  Shape threads{1};
  /// The shape of the result. The default is the shape of the first input.
  std::optional<Shape> shape{};
  /// The dtype of the result. The default is the dtype of the first input.
  std::optional<DType> dtype{};
};

/// Launches the kernel `entry` of `source`, which is in the language of the inputs' device: CUDA
/// C++, OpenCL C or WGSL. The kernel's parameters are the inputs followed by the result, all
/// row-major. It must write the whole result, and must not write the inputs. custom_function() can
/// give it a gradient.
Tensor run_kernel(const std::string& source, const std::string& entry, const Tensors& inputs,
                  const KernelOptions& options);

}  // namespace plait
