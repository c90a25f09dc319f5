// How the CPU's kernels become steps of a Plan.
#pragma once

#include <functional>
#include <span>

#include "compiler/lowering/lowering.hpp"

namespace plait::cpu {

using Buffers = std::span<const Region>;

inline std::unique_ptr<Launch> launch(std::function<void(Buffers)> body) {
  return std::make_unique<HostLaunch>(std::move(body));
}

/// The tuned kernels compute in float32, and half precision is converted on the way in and out.
inline constexpr DType real = DType::float32;

/// Null for an undefined operand.
template <class T>
T* elements(const Operand& operand, Buffers buffers) {
  return operand.defined() ? reinterpret_cast<T*>(operand.address(buffers)) : nullptr;
}
inline float* floats(const Operand& operand, Buffers buffers) {
  return elements<float>(operand, buffers);
}

/// An optional input, dense in `order`, or else in row-major order.
inline Operand read_optional(Lowering& lowering, const Tensor& x, const Order& order = {},
                             DType dtype = real) {
  return x.defined() ? lowering.read(x, dtype, order.empty() ? row_major(x.ndim()) : order)
                     : Operand();
}

/// A tensor as a matrix whose columns are adjacent, and whose rows are `step` apart.
struct Rows : Operand {
  std::int64_t step = 0;
};

/// `x` in place, if the innermost axis of `order` makes it such a matrix, and otherwise a copy.
inline Rows read_rows(Lowering& lowering, const Tensor& x, const Order& order, DType dtype = real) {
  Operand found = lowering.is_fixed(x) ? Operand() : lowering.read(x, dtype);
  if (!found.defined() || !row_step(found, order)) found = lowering.read(x, dtype, order);
  return {found, row_step(found, order).value()};
}

/// Runs the op's `reference` on these operands. `result` is row-major.
std::function<void(Buffers)> reference_kernel(const Call& call, const std::vector<Operand>& inputs,
                                              const Operand& result);

// The ops that the CPU claims.
void lower_matmul(const Call& call, Lowering& lowering);
/// Of float64, integers or bools.
void lower_plain_matmul(const Call& call, Lowering& lowering);
/// Whether a matmul is better left to its definition: a GEMM would fill one lane of each vector.
bool is_matrix_times_vector(const Call& call);
bool claims_integer_gemm(const Call& call);
void lower_integer_gemm(const Call& call, Lowering& lowering);
bool claims_integer_depthwise(const Call& call);
void lower_integer_depthwise(const Call& call, Lowering& lowering);
void lower_block_product(const Call& call, Lowering& lowering);
/// The 16-bit dtype in which a matmul's weights are stored, if they can stay in it.
std::optional<DType> half_weights_of(const Call& matmul, const Lowering& lowering);
void lower_half_weights(const Call& matmul, DType dtype, Lowering& lowering);
void lower_lookup(const Call& call, Lowering& lowering);
void lower_max_pool_of_codes(const Call& call, Lowering& lowering);
bool claims_grid_sample(const Call& call);
void lower_grid_sample(const Call& call, Lowering& lowering);
void lower_overwrite(const Call& call, Lowering& lowering);
void lower_last_writers(const Call& call, Lowering& lowering);
void lower_random(const Call& call, Lowering& lowering);
void lower_convolution(const Call& call, Lowering& lowering);
/// Pooling and depthwise convolution, over up to three axes.
void lower_window(const Call& call, Lowering& lowering);
void lower_weight_gradient(const Call& call, Lowering& lowering);
void lower_depthwise_weight_gradient(const Call& call, Lowering& lowering);
void lower_max_pool_gradient(const Call& call, Lowering& lowering);
/// A mean over all axes but the first two: global average pooling.
void lower_image_mean(const Call& call, Lowering& lowering);
void lower_log_softmax(const Call& call, Lowering& lowering);
void lower_softmax(const Call& call, Lowering& lowering);
void lower_layer_norm(const Call& call, Lowering& lowering);
void lower_attention(const Call& call, Lowering& lowering);
void lower_recurrence(const Call& call, Lowering& lowering);
/// For argsort and top-k: whether lower_sort() can number the elements along the axis.
bool claims_sort(const Call& call);
void lower_sort(const Call& call, Lowering& lowering);
void lower_scan(const Call& call, Lowering& lowering);
void lower_count_true(const Call& call, Lowering& lowering);
void lower_locate_true(const Call& call, Lowering& lowering);

/// Null unless the kernel is a copy that the interpreter would be slow at.
std::unique_ptr<Launch> compile_shuffle(const Kernel& kernel);
/// For a kernel that is one load and one put.
std::unique_ptr<Launch> compile_put(const Kernel& kernel);

}  // namespace plait::cpu
