// 3 × 3 convolutions by Winograd's algorithm, which needs up to four times fewer multiplications.
#pragma once

#include "backends/cpu/launch.hpp"
#include "backends/cpu/ops/tiling.hpp"

namespace plait::cpu {

inline constexpr int filter_taps = 9;

void lower_winograd(const Call& call, const Tiling& tiling, simd::Words words, Lowering& lowering);
void lower_winograd_weight_gradient(const Call& call, const Tiling& tiling, Lowering& lowering);

}  // namespace plait::cpu
