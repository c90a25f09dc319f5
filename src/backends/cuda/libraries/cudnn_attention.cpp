// cuDNN recognises attention by the exact form of its graph: two matmuls around a written-out
// softmax, with the causal order as a comparison of generated indices.
#include <limits>

#include "backends/cuda/libraries/cudnn_graph.hpp"

namespace plait::cuda {

Algorithms Cudnn::search(const Attention& problem) const {
  const auto stored = [&](const Operand& x) {
    return CudnnTensor{x.shape, x.layout.strides, cudnn_type(x.dtype)};
  };
  CudnnTensor keys = stored(problem.key);
  std::swap(keys.shape[2], keys.shape[3]);
  std::swap(keys.strides[2], keys.strides[3]);

  CudnnGraph graph(handle_);
  const auto for_each_query = [&](std::int64_t count, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    Shape shape = problem.query.shape;
    shape.back() = count;
    return graph.intermediate({shape, dense_strides(shape), type});
  };
  const auto matrix = [&](cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return for_each_query(keys.shape[3], type);
  };

  Descriptor scores =
      graph.matmul(graph.in_memory(1, stored(problem.query)), graph.in_memory(2, keys), matrix());
  scores = graph.pointwise(CUDNN_POINTWISE_MUL, scores, graph.number(problem.scale), matrix());
  if (problem.causal) {
    const Descriptor row = graph.indices(scores, 2, matrix(CUDNN_DATA_INT32));
    const Descriptor column = graph.indices(scores, 3, matrix(CUDNN_DATA_INT32));
    const Descriptor is_visible =
        graph.pointwise(CUDNN_POINTWISE_CMP_GE, row, column, matrix(CUDNN_DATA_BOOLEAN));
    scores = graph.select(is_visible, scores, graph.number(-std::numeric_limits<float>::infinity()),
                          matrix());
  }
  const Descriptor peak = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, for_each_query(1));
  const Descriptor shifted = graph.pointwise(CUDNN_POINTWISE_SUB, scores, peak, matrix());
  const Descriptor powers = graph.pointwise(CUDNN_POINTWISE_EXP, shifted, nullptr, matrix());
  const Descriptor total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, for_each_query(1));
  // The pattern includes the statistics for the gradient, even if nothing stores them.
  graph.pointwise(CUDNN_POINTWISE_ADD, peak,
                  graph.pointwise(CUDNN_POINTWISE_LOG, total, nullptr, for_each_query(1)),
                  for_each_query(1));
  const Descriptor weights = graph.pointwise(CUDNN_POINTWISE_DIV, powers, total, matrix(keys.type));
  graph.matmul(weights, graph.in_memory(3, stored(problem.value)),
               graph.in_memory(0, stored(problem.result)));
  return graph.search({.tensor_cores = true, .compiled = true}, 1);
}

}  // namespace plait::cuda
