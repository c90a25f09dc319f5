// cuDNN's graph API: tensors and operations go in, and the engines that can run them come out.
#pragma once

#include <cudnn.h>

#include "backends/cuda/libraries/cudnn.hpp"

#define PLAIT_CUDNN(name, ...) check_cudnn(PLAIT_FUNCTION(cudnn, name)(__VA_ARGS__), #name)

namespace plait::cuda {

void check_cudnn(cudnnStatus_t status, const char* function);

/// Everything in the graph API is a descriptor: it is given attributes, and then finalised.
using Descriptor = Owned<cudnnBackendDescriptor_t>;

cudnnDataType_t cudnn_type(DType dtype);

struct CudnnTensor {
  Shape shape;
  Strides strides;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
};

class CudnnGraph {
 public:
  explicit CudnnGraph(Owned<cudnnHandle_t> handle) : handle_(std::move(handle)) {}

  /// The tensor at `slot` of the Addresses.
  Descriptor in_memory(std::size_t slot, const CudnnTensor& like);
  /// A tensor that exists only within the graph.
  Descriptor intermediate(const CudnnTensor& like);

  /// A constant that broadcasts to four axes.
  Descriptor number(float value);

  /// The operands are those of the forward pass, or their gradients.
  void convolution(Convolution::Pass pass, const Descriptor& x, const Descriptor& weight,
                   const Descriptor& y, const Window& window);
  // Each of these adds an op that writes `result`, and returns `result`.
  /// `b` may be null.
  Descriptor pointwise(cudnnPointwiseMode_t op, const Descriptor& a, const Descriptor& b,
                       Descriptor result);
  Descriptor select(const Descriptor& condition, const Descriptor& yes, const Descriptor& no,
                    Descriptor result);
  /// Each element's position along an axis of `like`.
  Descriptor indices(const Descriptor& like, std::int64_t axis, Descriptor result);
  Descriptor reduce(cudnnReduceTensorOp_t op, const Descriptor& x, Descriptor result);
  Descriptor matmul(const Descriptor& a, const Descriptor& b, Descriptor result);

  /// The engines that are allowed.
  struct Engines {
    /// On float32, tensor cores mean TF32.
    bool tensor_cores = false;
    /// Those that compile their kernel at run time, which may take a good part of a second.
    bool compiled = false;
  };
  [[nodiscard]] Algorithms search(Engines allowed, std::size_t most) const;

 private:
  [[nodiscard]] Algorithm to_algorithm(const Descriptor& plan, const Descriptor& graph) const;

  Owned<cudnnHandle_t> handle_;
  std::vector<Descriptor> operations_;
  /// A tensor's identifier is its slot, or for a virtual tensor a number above all slots.
  std::vector<std::int64_t> slots_;
  /// The constants, each with its identifier.
  std::vector<std::pair<std::int64_t, float>> numbers_;
  std::int64_t next_id_ = std::tuple_size_v<Addresses>;
};

}  // namespace plait::cuda
