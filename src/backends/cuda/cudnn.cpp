// cuDNN recognises a fused kernel by the exact form of a graph, so these follow its documented
// patterns to the letter.
#include "backends/cuda/cudnn.hpp"

#include <limits>

#include "backends/cuda/cudnn_graph.hpp"

namespace plait::cuda {
namespace {

using Value = CudnnGraph::Value;

Value dense(const Shape& shape, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
  return {shape, dense_strides(shape), type};
}

Value hide_later_keys(CudnnGraph& graph, const Value& scores) {
  const auto like_scores = [&](cudnnDataType_t type) {
    return graph.intermediate(dense(scores.shape, type));
  };
  const auto position = [&](int axis) {
    return graph.pointwise(CUDNN_POINTWISE_GEN_INDEX, {scores}, like_scores(CUDNN_DATA_INT32),
                           axis);
  };
  const Value visible = graph.pointwise(CUDNN_POINTWISE_CMP_GE, {position(2), position(3)},
                                        like_scores(CUDNN_DATA_BOOLEAN));
  const Value hidden = graph.number(-std::numeric_limits<float>::infinity(), scores.shape.size());
  return graph.pointwise(CUDNN_POINTWISE_BINARY_SELECT, {scores, hidden, visible},
                         like_scores(CUDNN_DATA_FLOAT));
}

Value softmax(CudnnGraph& graph, const Value& scores, cudnnDataType_t type) {
  Shape rows = scores.shape;
  rows.back() = 1;
  const auto each_row = [&] { return graph.intermediate(dense(rows)); };
  const auto each_score = [&] { return graph.intermediate(scores); };
  const Value largest = graph.reduction(CUDNN_REDUCE_TENSOR_MAX, scores, each_row());
  const Value shifted = graph.pointwise(CUDNN_POINTWISE_SUB, {scores, largest}, each_score());
  const Value weights = graph.pointwise(CUDNN_POINTWISE_EXP, {shifted}, each_score());
  const Value total = graph.reduction(CUDNN_REDUCE_TENSOR_ADD, weights, each_row());
  // The pattern has the statistics for a backward pass, even where nothing reads them.
  const Value log_total = graph.pointwise(CUDNN_POINTWISE_LOG, {total}, each_row());
  graph.pointwise(CUDNN_POINTWISE_ADD, {largest, log_total}, each_row());
  return graph.pointwise(CUDNN_POINTWISE_DIV, {weights, total},
                         graph.intermediate(dense(scores.shape, type)));
}

}  // namespace

Cudnn::Cudnn() {
  cudnnHandle_t handle = nullptr;
  PLAIT_CUDNN(cudnnCreate, &handle);
  handle_.reset(handle, PLAIT_FUNCTION(cudnn, cudnnDestroy));
}

Algorithms Cudnn::search(const Convolution& problem, std::size_t most) const {
  const Window& window = problem.window;
  const auto image = [&](Shape shape, std::int64_t WindowAxis::* size) -> Value {
    for (const WindowAxis& axis : window) shape.push_back(size != nullptr ? axis.*size : 1);
    return {shape, dense_strides(shape, channels_last(shape.size())), cudnn_type(problem.dtype)};
  };
  const Value output = image({problem.batch, problem.filters}, &WindowAxis::output);

  CudnnGraph graph(handle_);
  const auto [bias, residual, relu] = problem.fusion;
  int operations_left = 1 + int{bias} + int{residual} + int{relu};
  const auto next = [&] {
    return --operations_left == 0 ? graph.in_memory(0, output)
                                  : graph.intermediate({output.shape, output.strides});
  };
  const Value x = graph.in_memory(1, image({problem.batch, problem.channels}, &WindowAxis::input));
  const Value weight = graph.in_memory(
      2, image({problem.filters, problem.channels / problem.groups}, &WindowAxis::size));
  Value y = graph.convolution(x, weight, window, next());
  if (residual) y = graph.pointwise(CUDNN_POINTWISE_ADD, {y, graph.in_memory(4, output)}, next());
  if (bias) {
    const Value shift = graph.in_memory(3, image({1, problem.filters}, nullptr));
    y = graph.pointwise(CUDNN_POINTWISE_ADD, {y, shift}, next());
  }
  if (relu) graph.pointwise(CUDNN_POINTWISE_RELU_FWD, {y}, next());
  return graph.search({.tensor_cores = problem.dtype != DType::float32}, most);
}

Algorithms Cudnn::search(const Attention& problem, std::size_t most) const {
  const cudnnDataType_t type = cudnn_type(problem.dtype);
  CudnnGraph graph(handle_);
  const auto in_memory = [&](std::size_t slot, const Attention::Array& array) {
    return graph.in_memory(slot, {array.shape, array.strides, type});
  };
  Attention::Array key = problem.key;
  std::swap(key.shape[2], key.shape[3]);
  std::swap(key.strides[2], key.strides[3]);
  Shape shape = problem.query.shape;
  shape[3] = key.shape[3];
  const auto next = [&] { return graph.intermediate(dense(shape)); };

  Value scores = graph.matmul(in_memory(1, problem.query), in_memory(2, key), next());
  scores = graph.pointwise(CUDNN_POINTWISE_MUL, {scores, graph.number(problem.scale, 4)}, next());
  if (!problem.mask.shape.empty()) {
    scores = graph.pointwise(CUDNN_POINTWISE_ADD, {scores, in_memory(4, problem.mask)}, next());
  }
  if (problem.causal) scores = hide_later_keys(graph, scores);
  graph.matmul(softmax(graph, scores, type), in_memory(3, problem.value),
               in_memory(0, problem.result));
  return graph.search({.compiling = true}, most);
}

}  // namespace plait::cuda
