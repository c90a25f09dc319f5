// The nodes that the CUDA back end takes whole, and the launches that it makes of them.
#pragma once

#include "backends/cuda/libraries.hpp"
#include "compiler/lowering.hpp"

namespace plait::cuda {

bool claims_matmul(const Call& call, DType dtype);
void lower_matmul(const Call& call, Lowering& lowering, Libraries& libraries);

bool claims_convolution(const Call& call, DType dtype);
void lower_convolution(const Call& call, Lowering& lowering, Libraries& libraries);
void lower_max_pool(const Call& call, Lowering& lowering, Libraries& libraries);

bool claims_attention(const Call& call, DType dtype, int architecture);
void lower_attention(const Call& call, Lowering& lowering, Libraries& libraries);

// What they share.

/// A dense copy of `x` in `shape`, where it lies at `before` amid zeros.
Operand copy_of(const Operand& x, DType dtype, const Shape& shape, const Order& order,
                const Shape& before, Lowering& lowering, Context& context);

/// Emits a product of `a` and `b` in `order`, with as much of the epilogue as `find` has a routine
/// for.
void emit_fused(const std::function<std::shared_ptr<Routine>(Fusion)>& find, const Operand& a,
                const Operand& b, const Order& order, Lowering& lowering);

}  // namespace plait::cuda
