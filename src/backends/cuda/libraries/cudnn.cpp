// cuDNN recognises a fused kernel by the exact form of a graph, so this follows its documented
// patterns.
#include "backends/cuda/libraries/cudnn.hpp"

#include "backends/cuda/libraries/cudnn_graph.hpp"

namespace plait::cuda {

cudnnDataType_t cudnn_type(DType dtype) {
  if (dtype == DType::float16) return CUDNN_DATA_HALF;
  return dtype == DType::bfloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

Cudnn::Cudnn() {
  cudnnHandle_t handle = nullptr;
  PLAIT_CUDNN(cudnnCreate, &handle);
  handle_.reset(handle, PLAIT_FUNCTION(cudnn, cudnnDestroy));
}

std::size_t Cudnn::version() { return PLAIT_FUNCTION(cudnn, cudnnGetVersion)(); }

Algorithms Cudnn::search(const Convolution& problem, std::size_t most) const {
  using Pass = Convolution::Pass;
  const Window& window = problem.window;
  const auto image = [&](Shape shape, std::int64_t WindowAxis::* size) -> CudnnTensor {
    for (const WindowAxis& axis : window) shape.push_back(size != nullptr ? axis.*size : 1);
    return {shape, dense_strides(shape, channels_last(shape.size())), cudnn_type(problem.dtype)};
  };
  const CudnnTensor input = image({problem.batch, problem.channels}, &WindowAxis::input);
  const CudnnTensor weight =
      image({problem.filters, problem.channels / problem.groups}, &WindowAxis::size);
  const CudnnTensor output = image({problem.batch, problem.filters}, &WindowAxis::output);
  const bool tensor_cores = problem.dtype != DType::float32;
  const auto [bias, residual, relu, gelu] = problem.fusion;
  int operations_left = 1 + int{bias} + int{residual} + int{relu};
  if (gelu || (problem.pass != Pass::forward && operations_left > 1)) return {};

  CudnnGraph graph(handle_);
  if (problem.pass != Pass::forward) {
    const bool for_input = problem.pass == Pass::input_gradient;
    graph.convolution(problem.pass, graph.in_memory(for_input ? 0 : 2, input),
                      graph.in_memory(for_input ? 2 : 0, weight), graph.in_memory(1, output),
                      window);
    return graph.search({tensor_cores}, most);
  }
  const auto next = [&] {
    return --operations_left == 0 ? graph.in_memory(0, output)
                                  : graph.intermediate({output.shape, output.strides});
  };
  Descriptor y = next();
  graph.convolution(Pass::forward, graph.in_memory(1, input), graph.in_memory(2, weight), y,
                    window);
  if (residual) y = graph.pointwise(CUDNN_POINTWISE_ADD, y, graph.in_memory(4, output), next());
  if (bias) {
    const Descriptor shift = graph.in_memory(3, image({1, problem.filters}, nullptr));
    y = graph.pointwise(CUDNN_POINTWISE_ADD, y, shift, next());
  }
  if (relu) graph.pointwise(CUDNN_POINTWISE_RELU_FWD, y, nullptr, next());
  return graph.search({tensor_cores}, most);
}

}  // namespace plait::cuda
