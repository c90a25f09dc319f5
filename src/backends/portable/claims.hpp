// Matrix products, convolutions and the gradients of their weights, as Products.
#pragma once

#include "backends/gpu/windows.hpp"
#include "backends/portable/tuner.hpp"

namespace plait::portable {

bool claims_product(const Call& call, DType dtype);
/// `compile` is for the kernels that need no tiles.
void lower_product(const Call& call, Lowering& lowering, const Dialect& dialect, Tuner& tuner,
                   const gpu::Compile& compile);

}  // namespace plait::portable
