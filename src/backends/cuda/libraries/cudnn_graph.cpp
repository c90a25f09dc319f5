#include "backends/cuda/libraries/cudnn_graph.hpp"

#include <algorithm>
#include <array>
#include <limits>

namespace plait::cuda {
namespace {

/// The type under which cuDNN knows an attribute's elements.
template <class T>
constexpr cudnnBackendAttributeType_t type_tag = T::is_not_an_attribute;
#define PLAIT_TAG(type, tag) \
  template <>                \
  constexpr cudnnBackendAttributeType_t type_tag<type> = CUDNN_TYPE_##tag
PLAIT_TAG(bool, BOOLEAN);
PLAIT_TAG(std::int64_t, INT64);
PLAIT_TAG(float, FLOAT);
PLAIT_TAG(void*, VOID_PTR);
PLAIT_TAG(cudnnHandle_t, HANDLE);
PLAIT_TAG(cudnnDataType_t, DATA_TYPE);
PLAIT_TAG(cudnnConvolutionMode_t, CONVOLUTION_MODE);
PLAIT_TAG(cudnnPointwiseMode_t, POINTWISE_MODE);
PLAIT_TAG(cudnnReduceTensorOp_t, REDUCTION_OPERATOR_TYPE);
PLAIT_TAG(cudnnNanPropagation_t, NAN_PROPOGATION);
PLAIT_TAG(cudnnBackendHeurMode_t, HEUR_MODE);
PLAIT_TAG(cudnnBackendNumericalNote_t, NUMERICAL_NOTE);
PLAIT_TAG(cudnnBackendBehaviorNote_t, BEHAVIOR_NOTE);

/// In bytes; it is what tensor cores need.
constexpr std::int64_t alignment = 16;

struct PassNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t settings, x, weight, y, alpha, beta;
};
#define PLAIT_PASS(operation, pass, x, weight, y)                 \
  PassNames {                                                     \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##operation##_DESCRIPTOR, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC,      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##x,            \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##weight,       \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##y,            \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA,          \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA            \
  }
/// In the order of Convolution::Pass.
constexpr std::array pass_names{PLAIT_PASS(FORWARD, FORWARD, X, W, Y),
                                PLAIT_PASS(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                PLAIT_PASS(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};

/// A descriptor that is being given its attributes.
class DescriptorBuilder {
 public:
  explicit DescriptorBuilder(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    PLAIT_CUDNN(cudnnBackendCreateDescriptor, type, &raw);
    descriptor_.reset(raw, PLAIT_FUNCTION(cudnn, cudnnBackendDestroyDescriptor));
  }

  template <class T>
  DescriptorBuilder& set(cudnnBackendAttributeName_t name, const T& value) {
    return set(name, type_tag<T>, 1, static_cast<const void*>(&value));
  }
  template <class T>
  DescriptorBuilder& set(cudnnBackendAttributeName_t name, const std::vector<T>& values) {
    return set(name, type_tag<T>, std::ssize(values), static_cast<const void*>(values.data()));
  }
  DescriptorBuilder& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    return set(name, std::vector{part});
  }
  DescriptorBuilder& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts) {
    std::vector<cudnnBackendDescriptor_t> raw(parts.size());
    std::ranges::transform(parts, raw.begin(), &Descriptor::get);
    parts_.insert(parts_.end(), parts.begin(), parts.end());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(raw),
               static_cast<const void*>(raw.data()));
  }

  /// The descriptor before it is finalised, for cuDNN to fill in.
  [[nodiscard]] const Descriptor& blank() const { return descriptor_; }
  Descriptor finish() {
    PLAIT_CUDNN(cudnnBackendFinalize, descriptor_.get());
    return with_parts();
  }
  /// Null if cuDNN declines.
  Descriptor try_finish() {
    const cudnnStatus_t status = PLAIT_FUNCTION(cudnn, cudnnBackendFinalize)(descriptor_.get());
    return status == CUDNN_STATUS_SUCCESS ? with_parts() : nullptr;
  }

 private:
  DescriptorBuilder& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                         std::int64_t count, const void* values) {
    PLAIT_CUDNN(cudnnBackendSetAttribute, descriptor_.get(), name, type, count, values);
    return *this;
  }
  /// cuDNN does not own what a descriptor refers to, so the result does.
  Descriptor with_parts() {
    return {std::make_shared<std::pair<std::vector<Descriptor>, Descriptor>>(parts_, descriptor_),
            descriptor_.get()};
  }

  std::vector<Descriptor> parts_;
  Descriptor descriptor_;
};

template <class T>
std::vector<T> get(const Descriptor& from, cudnnBackendAttributeName_t name, std::int64_t most) {
  std::vector<T> values(most);
  std::int64_t count = 0;
  PLAIT_CUDNN(cudnnBackendGetAttribute, from.get(), name, type_tag<T>, most, &count, values.data());
  values.resize(std::min(count, most));
  return values;
}

std::vector<Descriptor> get_parts(const Descriptor& from, cudnnBackendAttributeName_t name,
                                  cudnnBackendDescriptorType_t type, std::int64_t most) {
  std::vector<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> raw;
  while (std::ssize(parts) < most)
    raw.push_back(parts.emplace_back(DescriptorBuilder(type).blank()).get());
  std::int64_t count = 0;
  PLAIT_CUDNN(cudnnBackendGetAttribute, from.get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most,
              &count, static_cast<void*>(raw.data()));
  parts.resize(std::min(count, most));
  return parts;
}

DescriptorBuilder describe(const CudnnTensor& value, std::int64_t id) {
  return DescriptorBuilder(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, value.type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, value.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, value.strides)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment);
}

/// At most `most` engine configurations that cuDNN's heuristic suggests for a graph, the best
/// first.
std::vector<Descriptor> heuristic_configurations(const Descriptor& graph,
                                                 cudnnBackendHeurMode_t mode, std::int64_t most) {
  const Descriptor heuristic = DescriptorBuilder(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
                                   .try_finish();
  if (!heuristic) return {};
  std::int64_t count = 0;
  PLAIT_CUDNN(cudnnBackendGetAttribute, heuristic.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
              CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr);
  if (count == 0) return {};
  return get_parts(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                   std::min(count, most));
}

/// Rejects engines that are imprecise or nondeterministic.
bool is_acceptable(const Descriptor& configuration, CudnnGraph::Engines allowed) {
  const Descriptor engine =
      get_parts(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)[0];
  for (const auto note : get<cudnnBackendNumericalNote_t>(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                          CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
    // The other notes mean lost precision, or results that vary from run to run.
    const bool harmless = note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
                          (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && allowed.tensor_cores);
    if (!harmless) return false;
  }
  const auto behaviors = get<cudnnBackendBehaviorNote_t>(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                         CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return allowed.compiled ||
         std::ranges::count(behaviors, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

DescriptorBuilder pointwise_settings(cudnnPointwiseMode_t op) {
  const cudnnDataType_t precision =
      op == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
  return DescriptorBuilder(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, op)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, precision);
}

/// Null operands are left out.
Descriptor pointwise_operation(DescriptorBuilder settings,
                               const std::array<Descriptor, 3>& operands,
                               const Descriptor& result) {
  constexpr std::array names{CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                             CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                             CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  DescriptorBuilder operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings.finish())
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (operands[i]) operation.set(names[i], operands[i]);
  }
  return operation.finish();
}

}  // namespace

void check_cudnn(cudnnStatus_t status, const char* function) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 1024> detail{};
  PLAIT_FUNCTION(cudnn, cudnnGetLastErrorString)(detail.data(), detail.size());
  fail("{} failed: {} {}", function, PLAIT_FUNCTION(cudnn, cudnnGetErrorString)(status),
       detail.data());
}

Descriptor CudnnGraph::in_memory(std::size_t slot, const CudnnTensor& like) {
  return describe(like, slots_.emplace_back(slot)).finish();
}

Descriptor CudnnGraph::intermediate(const CudnnTensor& like) {
  return describe(like, next_id_++).set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, true).finish();
}

Descriptor CudnnGraph::number(float value) {
  numbers_.emplace_back(next_id_, value);
  return describe({{1, 1, 1, 1}, {1, 1, 1, 1}}, next_id_++)
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true)
      .finish();
}

void CudnnGraph::convolution(Convolution::Pass pass, const Descriptor& x, const Descriptor& weight,
                             const Descriptor& y, const Window& window) {
  const Descriptor settings =
      DescriptorBuilder(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(window))
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, per_axis(window, &WindowAxis::before))
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, per_axis(window, &WindowAxis::after))
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, per_axis(window, &WindowAxis::dilation))
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, per_axis(window, &WindowAxis::stride))
          .finish();
  const PassNames& names = pass_names.at(static_cast<std::size_t>(pass));
  operations_.push_back(DescriptorBuilder(names.operation)
                            .set(names.settings, settings)
                            .set(names.x, x)
                            .set(names.weight, weight)
                            .set(names.y, y)
                            .set(names.alpha, 1.0F)
                            .set(names.beta, 0.0F)
                            .finish());
}

Descriptor CudnnGraph::pointwise(cudnnPointwiseMode_t op, const Descriptor& a, const Descriptor& b,
                                 Descriptor result) {
  DescriptorBuilder settings = pointwise_settings(op);
  if (op == CUDNN_POINTWISE_RELU_FWD)
    settings.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN);
  operations_.push_back(pointwise_operation(settings, {a, b}, result));
  return result;
}

Descriptor CudnnGraph::select(const Descriptor& condition, const Descriptor& yes,
                              const Descriptor& no, Descriptor result) {
  operations_.push_back(pointwise_operation(pointwise_settings(CUDNN_POINTWISE_BINARY_SELECT),
                                            {yes, no, condition}, result));
  return result;
}

Descriptor CudnnGraph::indices(const Descriptor& like, std::int64_t axis, Descriptor result) {
  operations_.push_back(pointwise_operation(
      pointwise_settings(CUDNN_POINTWISE_GEN_INDEX).set(CUDNN_ATTR_POINTWISE_AXIS, axis), {like},
      result));
  return result;
}

Descriptor CudnnGraph::reduce(cudnnReduceTensorOp_t op, const Descriptor& x, Descriptor result) {
  const Descriptor settings = DescriptorBuilder(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                                  .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT)
                                  .set(CUDNN_ATTR_REDUCTION_OPERATOR, op)
                                  .finish();
  operations_.push_back(DescriptorBuilder(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                            .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings)
                            .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x)
                            .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result)
                            .finish());
  return result;
}

Descriptor CudnnGraph::matmul(const Descriptor& a, const Descriptor& b, Descriptor result) {
  const Descriptor settings = DescriptorBuilder(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                                  .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT)
                                  .finish();
  operations_.push_back(DescriptorBuilder(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result)
                            .finish());
  return result;
}

Algorithms CudnnGraph::search(Engines allowed, std::size_t most) const {
  const Descriptor graph = DescriptorBuilder(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                               .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle_.get())
                               .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
                               .try_finish();
  if (!graph) return {};

  const auto search_among = [&](cudnnBackendHeurMode_t mode, std::int64_t count) {
    Algorithms algorithms;
    for (const Descriptor& configuration : heuristic_configurations(graph, mode, count)) {
      if (!is_acceptable(configuration, allowed)) continue;
      const Descriptor plan = DescriptorBuilder(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                  .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
                                  .try_finish();
      if (plan) algorithms.push_back(to_algorithm(plan, graph));
      if (algorithms.size() == most) break;
    }
    return algorithms;
  };
  // Listing all configurations takes milliseconds, and one of the first few nearly always serves.
  constexpr std::int64_t few = 4;
  constexpr std::int64_t all = std::numeric_limits<std::int64_t>::max();
  Algorithms found = most == 1 ? search_among(CUDNN_HEUR_MODE_A, few) : Algorithms();
  if (found.empty()) found = search_among(CUDNN_HEUR_MODE_A, all);
  return found.empty() ? search_among(CUDNN_HEUR_MODE_FALLBACK, all) : found;
}

Algorithm CudnnGraph::to_algorithm(const Descriptor& plan, const Descriptor& graph) const {
  // The plan refers to `graph`, which must therefore be kept alive.
  auto enqueue = [plan, graph, handle = handle_, slots = slots_, numbers = numbers_](
                     const Addresses& tensors, void* workspace, CUstream stream) {
    std::vector<std::int64_t> ids = slots;
    std::vector<void*> addresses(ids.size());
    std::ranges::transform(ids, addresses.begin(), [&](std::int64_t id) { return tensors.at(id); });
    for (const auto& [id, value] : numbers) {
      ids.push_back(id);
      addresses.push_back(const_cast<float*>(&value));
    }
    const Descriptor arguments = DescriptorBuilder(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                     .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
                                     .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses)
                                     .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace)
                                     .finish();
    PLAIT_CUDNN(cudnnSetStream, handle.get(), stream);
    PLAIT_CUDNN(cudnnBackendExecute, handle.get(), plan.get(), arguments.get());
  };
  const std::int64_t bytes =
      get<std::int64_t>(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1)[0];
  return {static_cast<std::size_t>(bytes), std::move(enqueue)};
}

}  // namespace plait::cuda
