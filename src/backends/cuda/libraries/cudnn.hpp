// Convolution and its gradients through cuDNN.
#pragma once

#include <algorithm>

#include "backends/cuda/libraries/algorithm.hpp"
#include "backends/cuda/libraries/api.hpp"
#include "ops/convolution/window.hpp"

struct cudnnContext;

namespace plait::cuda {

/// Its Addresses are the result, the input, the weight, the bias and the residual. All are dense,
/// with their channels last. For a gradient they are the result, dy, and the weight or the input.
struct Convolution {
  enum class Pass : std::uint8_t { forward, input_gradient, weight_gradient };

  Pass pass = Pass::forward;
  DType dtype = DType::float32;
  std::int64_t batch = 1;
  std::int64_t channels = 0;
  std::int64_t filters = 0;
  std::int64_t groups = 1;
  /// cuDNN takes two or three axes.
  Window window{};
  Fusion fusion{};

  [[nodiscard]] bool is_pointwise() const {
    return groups == 1 && std::ranges::all_of(window, [](const WindowAxis& axis) {
             return axis.size == 1 && axis.stride == 1 && axis.before == 0 &&
                    axis.output == axis.input;
           });
  }
};

class Cudnn {
 public:
  Cudnn();

  static std::size_t version();
  [[nodiscard]] Algorithms search(const Convolution& problem, std::size_t most) const;

 private:
  Owned<cudnnContext*> handle_;
};

}  // namespace plait::cuda
