// cuBLAS writes column-major matrices, so it is asked for the transpose: bᵀ · aᵀ.
#include "backends/cuda/libraries/cublas.hpp"

#include <cublasLt.h>

#include <bit>
#include <numeric>
#include <unordered_map>

#include "core/graph/attributes.hpp"
#include "core/tensor/convert.hpp"
#include "core/tensor/layout.hpp"

#define PLAIT_CUBLAS(name, ...) check_cublas(PLAIT_FUNCTION(cublas, name)(__VA_ARGS__), #name)

namespace plait::cuda {
namespace {

/// What NVIDIA recommends for Hopper.
constexpr std::uint64_t cublas_workspace_limit = 32 << 20;
/// No kernel gains from a larger alignment.
constexpr std::uint32_t full_alignment = 16;

void check_cublas(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("{} failed: {}", function, PLAIT_FUNCTION(cublas, cublasLtGetStatusString)(status));
}

cudaDataType cublas_type(DType dtype) {
  if (dtype == DType::float16) return CUDA_R_16F;
  if (dtype == DType::bfloat16) return CUDA_R_16BF;
  if (dtype == DType::int8) return CUDA_R_8I;
  if (dtype == DType::int32) return CUDA_R_32I;
  if (dtype == DType::float8_e4m3fn) return CUDA_R_8F_E4M3;
  return dtype == DType::float32 ? CUDA_R_32F : CUDA_R_64F;
}

template <class T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  PLAIT_CUBLAS(cublasLtMatrixLayoutSetAttribute, layout, name, &value, sizeof(T));
}
template <class T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, T value) {
  PLAIT_CUBLAS(cublasLtMatmulDescSetAttribute, operation, name, static_cast<const void*>(&value),
               sizeof(T));
}
template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name,
         T value) {
  PLAIT_CUBLAS(cublasLtMatmulPreferenceSetAttribute, preference, name, &value, sizeof(T));
}

/// A Matmul in cuBLAS's terms.
class Gemm {
 public:
  explicit Gemm(const Matmul& problem)
      : problem_(problem),
        a_(layout_of(problem.dtype, problem.a, problem.rows, problem.depth)),
        b_(layout_of(problem.dtype, problem.b, problem.depth, problem.columns)),
        result_(layout_of(result_dtype(), result(), problem.rows, problem.columns)),
        operation_(describe()) {}

  std::vector<cublasLtMatmulHeuristicResult_t> heuristic_results(cublasLtHandle_t handle,
                                                                 int most) {
    cublasLtMatmulPreference_t preference = nullptr;
    PLAIT_CUBLAS(cublasLtMatmulPreferenceCreate, &preference);
    const Owned<cublasLtMatmulPreference_t> owner(
        preference, PLAIT_FUNCTION(cublas, cublasLtMatmulPreferenceDestroy));
    set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, cublas_workspace_limit);
    // The other schemes round partial sums to the dtype of the result.
    set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        alignment_of(problem_.b, problem_.dtype));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        alignment_of(problem_.a, problem_.dtype));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        alignment_of(result(), result_dtype()));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        alignment_of(result(), result_dtype()));

    std::vector<cublasLtMatmulHeuristicResult_t> found(most);
    int count = 0;
    const cublasStatus_t status = PLAIT_FUNCTION(cublas, cublasLtMatmulAlgoGetHeuristic)(
        handle, operation_.get(), b_.get(), a_.get(), result_.get(), result_.get(), preference,
        most, found.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED)
      check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
    found.resize(count);
    return found;
  }

  /// Another problem's algorithm, if it can solve this one.
  std::vector<cublasLtMatmulHeuristicResult_t> adopt(cublasLtHandle_t handle,
                                                     const cublasLtMatmulAlgo_t& algorithm) {
    cublasLtMatmulHeuristicResult_t result{};
    const cublasStatus_t status = PLAIT_FUNCTION(cublas, cublasLtMatmulAlgoCheck)(
        handle, operation_.get(), b_.get(), a_.get(), result_.get(), result_.get(), &algorithm,
        &result);
    if (status != CUBLAS_STATUS_SUCCESS || result.workspaceSize > cublas_workspace_limit) return {};
    result.algo = algorithm;
    return {result};
  }

  void enqueue(cublasLtHandle_t handle, const cublasLtMatmulHeuristicResult_t& candidate,
               const Addresses& tensors, void* workspace, CUstream stream) {
    if (problem_.fusion.bias) set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, tensors[3]);
    const auto multiply = [&]<class T>(T alpha) {
      const T beta = problem_.fusion.residual ? 1 : 0;
      const void* const addend = tensors[problem_.fusion.residual ? 4 : 0];
      PLAIT_CUBLAS(cublasLtMatmul, handle, operation_.get(), &alpha, tensors[2], b_.get(),
                   tensors[1], a_.get(), &beta, addend, result_.get(), tensors[0], result_.get(),
                   &candidate.algo, workspace, candidate.workspaceSize, stream);
    };
    if (problem_.dtype == DType::int8) return multiply(std::int32_t{1});
    problem_.dtype == DType::float64 ? multiply(1.0) : multiply(1.0F);
  }

 private:
  [[nodiscard]] DType result_dtype() const {
    if (problem_.dtype == DType::int8) return DType::int32;
    return is_narrow(problem_.dtype) ? DType::float32 : problem_.dtype;
  }

  [[nodiscard]] Matmul::Matrix result() const {
    return {.pitch = problem_.columns,
            .batch_stride = problem_.batch > 1 ? problem_.rows * problem_.columns : 0,
            .alignment = full_alignment};
  }

  /// The alignment of each row, or column, of each matrix in the batch.
  static std::uint32_t alignment_of(const Matmul::Matrix& matrix, DType dtype) {
    const std::size_t step = byte_size(dtype, std::gcd(matrix.pitch, matrix.batch_stride));
    return std::gcd(std::gcd(matrix.alignment, full_alignment), step);
  }

  [[nodiscard]] Owned<cublasLtMatrixLayout_t> layout_of(DType dtype, const Matmul::Matrix& matrix,
                                                        std::int64_t rows,
                                                        std::int64_t columns) const {
    if (!matrix.column_major) std::swap(rows, columns);
    cublasLtMatrixLayout_t layout = nullptr;
    PLAIT_CUBLAS(cublasLtMatrixLayoutCreate, &layout, cublas_type(dtype), rows, columns,
                 matrix.pitch);
    Owned<cublasLtMatrixLayout_t> owner(layout,
                                        PLAIT_FUNCTION(cublas, cublasLtMatrixLayoutDestroy));
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(problem_.batch));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
    return owner;
  }

  [[nodiscard]] Owned<cublasLtMatmulDesc_t> describe() const {
    // TF32 is a compute type of its own, so this never rounds float32 operands.
    const DType sums = is_half(problem_.dtype) ? DType::float32 : result_dtype();
    const cublasComputeType_t of_floats =
        sums == DType::float64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    cublasLtMatmulDesc_t operation = nullptr;
    PLAIT_CUBLAS(cublasLtMatmulDescCreate, &operation,
                 sums == DType::int32 ? CUBLAS_COMPUTE_32I : of_floats, cublas_type(sums));
    Owned<cublasLtMatmulDesc_t> owner(operation, PLAIT_FUNCTION(cublas, cublasLtMatmulDescDestroy));
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA,
        problem_.b.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB,
        problem_.a.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    const Fusion& fusion = problem_.fusion;
    // The epilogues are sets of flags.
    const auto flag = [](bool wanted, std::uint32_t bits) { return wanted ? bits : 0; };
    const std::uint32_t epilogue = flag(fusion.bias, CUBLASLT_EPILOGUE_BIAS) |
                                   flag(fusion.relu, CUBLASLT_EPILOGUE_RELU) |
                                   flag(fusion.gelu, CUBLASLT_EPILOGUE_GELU);
    if (epilogue != 0) set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    return owner;
  }

  Matmul problem_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> result_;
  Owned<cublasLtMatmulDesc_t> operation_;
};

Algorithms as_algorithms(const Owned<cublasLtHandle_t>& handle, const std::shared_ptr<Gemm>& gemm,
                         const std::vector<cublasLtMatmulHeuristicResult_t>& candidates) {
  Algorithms algorithms;
  for (const auto& candidate : candidates) {
    algorithms.push_back({candidate.workspaceSize, [handle, gemm, candidate](const auto&... run) {
                            gemm->enqueue(handle.get(), candidate, run...);
                          }});
  }
  return algorithms;
}

}  // namespace

/// The heuristic's choices for 2, 8, 32, ... rows.
struct Cublas::SharedAlgorithms
    : std::unordered_map<std::string, std::vector<cublasLtMatmulHeuristicResult_t>> {};

Cublas::Cublas() : shared_(std::make_shared<SharedAlgorithms>()) {
  cublasLtHandle_t handle = nullptr;
  PLAIT_CUBLAS(cublasLtCreate, &handle);
  handle_.reset(handle, PLAIT_FUNCTION(cublas, cublasLtDestroy));
}

std::size_t Cublas::version() { return PLAIT_FUNCTION(cublas, cublasLtGetVersion)(); }

Algorithms Cublas::search(const Matmul& problem, std::size_t most) const {
  const auto gemm = std::make_shared<Gemm>(problem);
  return as_algorithms(handle_, gemm,
                       gemm->heuristic_results(handle_.get(), static_cast<int>(most)));
}

Algorithms Cublas::search_shared(const Matmul& problem) {
  if (problem.batch > 1 || problem.a.column_major) return {};
  Matmul similar = problem;
  similar.rows = std::int64_t{1} << ((std::bit_width<std::uint64_t>(problem.rows) - 1) | 1);
  const auto [bias, residual, relu, gelu] = problem.fusion;
  Key key;
  key << problem.dtype << bias << residual << relu << gelu << similar.rows << problem.columns
      << problem.depth;
  for (const Matmul::Matrix& matrix : {problem.a, problem.b})
    key << matrix.column_major << matrix.pitch << matrix.alignment;
  const auto [known, is_new] = shared_->try_emplace(key.str());
  if (is_new) known->second = Gemm(similar).heuristic_results(handle_.get(), 1);
  if (known->second.empty()) return {};
  const auto gemm = std::make_shared<Gemm>(problem);
  return as_algorithms(handle_, gemm, gemm->adopt(handle_.get(), known->second.front().algo));
}

}  // namespace plait::cuda
