// Generated kernels for copies, pooling and light convolutions, with implicit padding.
#pragma once

#include <optional>

#include "backends/gpu/codegen.hpp"
#include "compiler/lowering/lowering.hpp"
#include "ops/convolution/window.hpp"
#include "ops/records.hpp"

namespace plait::gpu {

/// Fills `to` with zeros, and with `from` at the position `before`.
BoundedKernel padded_copy(const Operand& from, const Operand& to, const Shape& before);

// These write the dense `y`, and then apply `rest`: see Lowering::take_rest().

/// The maximum or, with Reducer::sum, the mean of each window. `y` is dense in `order`.
BoundedKernel pool(const Operand& x, const Operand& y, const Order& order, const Window& window,
                   Reducer reducer, const std::optional<Kernel>& rest);
/// A convolution with one filter for each channel. The channels of `y` are innermost.
BoundedKernel depthwise(const Operand& x, const Operand& weight, const Operand& y,
                        const Window& window, const std::optional<Kernel>& rest);

using Compile = std::function<std::unique_ptr<Launch>(const BoundedKernel&)>;

void lower_depthwise(const Call& call, Lowering& lowering, const Compile& compile);
/// Whether all windows of an average pooling count as many elements, as lower_pool() requires.
bool has_one_divisor(const Call& average);
void lower_pool(const Call& call, Lowering& lowering, const Compile& compile);
/// Whether a convolution is a small one of single pixels, as in squeeze-and-excitation.
bool is_tiny_product(const Call& call);
void lower_tiny_product(const Call& call, Lowering& lowering, const Compile& compile);

}  // namespace plait::gpu
