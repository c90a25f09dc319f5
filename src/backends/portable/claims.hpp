// Lowers matmuls, convolutions and convolutions' weight gradients as Gemms.
#pragma once

#include "backends/gpu/windows.hpp"
#include "backends/portable/tuner.hpp"

namespace plait::portable {

bool claims_gemm(const Call& call, DType dtype);
/// `compile` is for the kernels that need no tiles.
void lower_gemm(const Call& call, Lowering& lowering, const Dialect& dialect, Tuner& tuner,
                const gpu::Compile& compile);

}  // namespace plait::portable
