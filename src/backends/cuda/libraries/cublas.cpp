// cuBLAS writes column-major matrices, so it is asked for the transpose: bᵀ · aᵀ.
#include "backends/cuda/libraries/cublas.hpp"

#include <cublasLt.h>

#include <numeric>

#include "core/tensor/layout.hpp"

#define PLAIT_CUBLAS(name, ...) check_cublas(PLAIT_FUNCTION(cublas, name)(__VA_ARGS__), #name)

namespace plait::cuda {
namespace {

/// What NVIDIA recommends for Hopper.
constexpr std::uint64_t cublas_workspace_limit = 32 << 20;
/// No kernel gains from more.
constexpr std::uint32_t full_alignment = 16;

void check_cublas(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("{} failed: {}", function, PLAIT_FUNCTION(cublas, cublasLtGetStatusString)(status));
}

cudaDataType cublas_type(DType dtype) {
  if (dtype == DType::float16) return CUDA_R_16F;
  if (dtype == DType::bfloat16) return CUDA_R_16BF;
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
void set(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t name, T value) {
  PLAIT_CUBLAS(cublasLtMatmulPreferenceSetAttribute, wishes, name, &value, sizeof(T));
}

/// A Product in cuBLAS's terms.
class Gemm {
 public:
  explicit Gemm(const Product& product)
      : product_(product),
        a_(layout_of(product.a, product.rows, product.depth)),
        b_(layout_of(product.b, product.depth, product.columns)),
        result_(layout_of(result(), product.rows, product.columns)),
        operation_(describe()) {}

  std::vector<cublasLtMatmulHeuristicResult_t> suggestions(cublasLtHandle_t handle, int most) {
    cublasLtMatmulPreference_t wishes = nullptr;
    PLAIT_CUBLAS(cublasLtMatmulPreferenceCreate, &wishes);
    const Owned<cublasLtMatmulPreference_t> owner(
        wishes, PLAIT_FUNCTION(cublas, cublasLtMatmulPreferenceDestroy));
    set(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, cublas_workspace_limit);
    // The other schemes round partial sums to the dtype of the result.
    set(wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    set(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product_.b));
    set(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product_.a));
    set(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(result()));
    set(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(result()));

    std::vector<cublasLtMatmulHeuristicResult_t> found(most);
    int count = 0;
    const cublasStatus_t status = PLAIT_FUNCTION(cublas, cublasLtMatmulAlgoGetHeuristic)(
        handle, operation_.get(), b_.get(), a_.get(), result_.get(), result_.get(), wishes, most,
        found.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED)
      check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
    found.resize(count);
    return found;
  }

  void enqueue(cublasLtHandle_t handle, const cublasLtMatmulHeuristicResult_t& way,
               const Addresses& tensors, void* workspace, CUstream stream) {
    if (product_.fusion.bias) set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, tensors[3]);
    const auto multiply = [&]<class T>(T alpha) {
      const T beta = product_.fusion.residual ? 1 : 0;
      const void* const addend = tensors[product_.fusion.residual ? 4 : 0];
      PLAIT_CUBLAS(cublasLtMatmul, handle, operation_.get(), &alpha, tensors[2], b_.get(),
                   tensors[1], a_.get(), &beta, addend, result_.get(), tensors[0], result_.get(),
                   &way.algo, workspace, way.workspaceSize, stream);
    };
    product_.dtype == DType::float64 ? multiply(1.0) : multiply(1.0F);
  }

 private:
  [[nodiscard]] Product::Factor result() const {
    return {.pitch = product_.columns,
            .batch_stride = product_.batch > 1 ? product_.rows * product_.columns : 0,
            .alignment = full_alignment};
  }

  /// That of each row, or column, of each matrix in the batch.
  [[nodiscard]] std::uint32_t alignment_of(const Product::Factor& matrix) const {
    const std::size_t step = byte_size(product_.dtype, std::gcd(matrix.pitch, matrix.batch_stride));
    return std::gcd(std::gcd(matrix.alignment, full_alignment), step);
  }

  [[nodiscard]] Owned<cublasLtMatrixLayout_t> layout_of(const Product::Factor& matrix,
                                                        std::int64_t rows,
                                                        std::int64_t columns) const {
    if (!matrix.column_major) std::swap(rows, columns);
    cublasLtMatrixLayout_t layout = nullptr;
    PLAIT_CUBLAS(cublasLtMatrixLayoutCreate, &layout, cublas_type(product_.dtype), rows, columns,
                 matrix.pitch);
    Owned<cublasLtMatrixLayout_t> owner(layout,
                                        PLAIT_FUNCTION(cublas, cublasLtMatrixLayoutDestroy));
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(product_.batch));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
    return owner;
  }

  [[nodiscard]] Owned<cublasLtMatmulDesc_t> describe() const {
    // TF32 is a compute type of its own, so this never rounds float32 operands.
    const bool wide = product_.dtype == DType::float64;
    cublasLtMatmulDesc_t operation = nullptr;
    PLAIT_CUBLAS(cublasLtMatmulDescCreate, &operation,
                 wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, wide ? CUDA_R_64F : CUDA_R_32F);
    Owned<cublasLtMatmulDesc_t> owner(operation, PLAIT_FUNCTION(cublas, cublasLtMatmulDescDestroy));
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA,
        product_.b.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB,
        product_.a.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    const Fusion& fusion = product_.fusion;
    // The epilogues are sets of flags.
    const auto flag = [](bool wanted, std::uint32_t bits) { return wanted ? bits : 0; };
    const std::uint32_t epilogue = flag(fusion.bias, CUBLASLT_EPILOGUE_BIAS) |
                                   flag(fusion.relu, CUBLASLT_EPILOGUE_RELU) |
                                   flag(fusion.gelu, CUBLASLT_EPILOGUE_GELU);
    if (epilogue != 0) set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    return owner;
  }

  Product product_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> result_;
  Owned<cublasLtMatmulDesc_t> operation_;
};

}  // namespace

Cublas::Cublas() {
  cublasLtHandle_t handle = nullptr;
  PLAIT_CUBLAS(cublasLtCreate, &handle);
  handle_.reset(handle, PLAIT_FUNCTION(cublas, cublasLtDestroy));
}

std::size_t Cublas::version() { return PLAIT_FUNCTION(cublas, cublasLtGetVersion)(); }

Algorithms Cublas::search(const Product& product, std::size_t most) const {
  const auto gemm = std::make_shared<Gemm>(product);
  Algorithms algorithms;
  for (const auto& way : gemm->suggestions(handle_.get(), static_cast<int>(most))) {
    algorithms.push_back({way.workspaceSize, [handle = handle_, gemm, way](const auto&... run) {
                            gemm->enqueue(handle.get(), way, run...);
                          }});
  }
  return algorithms;
}

}  // namespace plait::cuda
