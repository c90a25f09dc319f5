// The nodes that the CUDA back end takes whole, and the launches that it makes of them.
#pragma once

#include <limits>

#include "backends/cuda/dialect.hpp"
#include "backends/cuda/libraries/libraries.hpp"
#include "backends/gpu/windows.hpp"
#include "compiler/lowering/lowering.hpp"

namespace plait::cuda {

bool claims_matmul(const Call& call, DType dtype);
void lower_matmul(const Call& call, Lowering& lowering, Libraries& libraries);

/// These serve its gradients too.
bool claims_convolution(const Call& call, DType dtype, Libraries& libraries);
void lower_convolution(const Call& call, Lowering& lowering, Libraries& libraries);

bool claims_max_pool_gradient(const Call& call, DType dtype);
void lower_max_pool_gradient(const Call& call, Lowering& lowering, Libraries& libraries);
std::string max_pool_gradient_source(DType dtype, std::int64_t lanes, const Window& window);

/// These serve the ops of its gradient too.
bool claims_attention(const Call& call, DType dtype, int architecture);
void lower_attention(const Call& call, Lowering& lowering, Libraries& libraries);
/// What the kernel is compiled for.
struct AttentionVariant {
  DType dtype;
  std::int64_t head;
  int part;
  /// The dtype of the mask, if there is one.
  std::optional<DType> mask{};
  bool has_fills = false;
  bool zeroes_nan_rows = false;
};
std::string attention_source(const AttentionVariant& variant);

// What they share.

/// cuBLAS and many of cuDNN's engines count in 32 bits.
inline constexpr std::int64_t most_elements = std::numeric_limits<std::int32_t>::max();

gpu::Compile compiler_of(Context& context);
/// Null for an undefined operand.
gpu::Argument address_of(const Operand& x);

/// A dense copy of `x` in `shape`, where it lies at `before` amid zeros.
Operand copy_of(const Operand& x, DType dtype, const Shape& shape, const Order& order,
                const Shape& before, Lowering& lowering, Context& context);

using FindRoutine = std::function<std::shared_ptr<Routine>(Fusion)>;
/// Emits a product of `a` and `b` in `order`, with as much of the epilogue as `find` has a routine
/// for. The routine takes so many `copies` of the bias, end to end.
void emit_fused(const FindRoutine& find, const Operand& a, const Operand& b, const Order& order,
                Lowering& lowering, Context& context, std::int64_t copies = 1);

}  // namespace plait::cuda
