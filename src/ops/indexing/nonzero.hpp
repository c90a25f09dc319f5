// The two passes of nonzero(), between which the host reads the size of the result. Both see the
// mask in row-major order, as tiles of `mask_tile` elements.
#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// One block of a GPU's threads handles this many, and their positions fit a CPU's first cache.
inline constexpr std::int64_t mask_tile = 2048;

/// (mask): for each tile, the number of true elements in it and before it.
extern const Op count_true_op;
/// (mask, the result of count_true_op; count): their coordinates, as [axes, count].
extern const Op locate_true_op;

}  // namespace plait
