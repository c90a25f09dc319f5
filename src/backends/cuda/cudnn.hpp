// Convolution and attention through cuDNN.
#pragma once

#include "backends/cuda/algorithm.hpp"
#include "backends/cuda/api.hpp"
#include "ops/window.hpp"

struct cudnnContext;

namespace plait::cuda {

/// Its Addresses are the result, the input, the weight, the bias and the residual. All are dense,
/// with their channels last.
struct Convolution {
  DType dtype = DType::float32;
  std::int64_t batch = 1;
  std::int64_t channels = 0;
  std::int64_t filters = 0;
  std::int64_t groups = 1;
  /// Of two or three axes.
  Window window{};
  Fusion fusion{};
};

/// Its Addresses are the result, the query, the key, the value and the mask. Each has the four axes
/// of attention_op, and is adjacent along the last.
struct Attention {
  struct Array {
    Shape shape;
    Strides strides;
  };

  DType dtype = DType::float16;
  Array result{};
  Array query{};
  Array key{};
  Array value{};
  /// Its shape is empty if there is none.
  Array mask{};
  float scale = 1;
  bool causal = false;
};

class Cudnn {
 public:
  Cudnn();

  [[nodiscard]] Algorithms search(const Convolution& problem, std::size_t most) const;
  [[nodiscard]] Algorithms search(const Attention& problem, std::size_t most) const;

 private:
  Owned<cudnnContext*> handle_;
};

}  // namespace plait::cuda
