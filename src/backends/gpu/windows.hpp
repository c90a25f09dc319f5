// Kernels for copies and sliding windows, with implicit padding.
#pragma once

#include <optional>

#include "backends/gpu/codegen.hpp"
#include "compiler/lowering/lowering.hpp"
#include "ops/convolution/window.hpp"

namespace plait::gpu {

/// Fills `to` with zeros, and with `from` at the position `before`.
BoundedKernel padded_copy(const Operand& from, const Operand& to, const Shape& before);

// These write `y`, whose channels are innermost, and then apply `rest`: see Lowering::take_rest().

BoundedKernel max_pool(const Operand& x, const Operand& y, const Window& window,
                       const std::optional<Kernel>& rest);
/// A convolution with one filter for each channel.
BoundedKernel depthwise(const Operand& x, const Operand& weight, const Operand& y,
                        const Window& window, const std::optional<Kernel>& rest);

using Compile = std::function<std::unique_ptr<Launch>(const BoundedKernel&)>;

bool is_depthwise(const Call& convolution);
void lower_depthwise(const Call& call, Lowering& lowering, const Compile& compile);
void lower_max_pool(const Call& call, Lowering& lowering, const Compile& compile);

}  // namespace plait::gpu
