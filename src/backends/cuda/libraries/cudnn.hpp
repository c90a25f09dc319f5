// Convolution, its gradients and attention through cuDNN.
#pragma once

#include <algorithm>

#include "backends/cuda/libraries/algorithm.hpp"
#include "backends/cuda/libraries/api.hpp"
#include "ops/convolution/window.hpp"
#include "runtime/plan.hpp"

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

/// Without a mask. Its Addresses are its operands, in order.
struct Attention {
  Operand result;
  Operand query;
  Operand key;
  Operand value;
  float scale = 1;
  bool causal = false;
};

class Cudnn {
 public:
  Cudnn();

  static std::size_t version();
  [[nodiscard]] Algorithms search(const Convolution& problem, std::size_t most) const;
  /// At most one. cuDNN compiles it, which takes 40 ms or more.
  [[nodiscard]] Algorithms search(const Attention& problem) const;

 private:
  Owned<cudnnContext*> handle_;
};

}  // namespace plait::cuda
