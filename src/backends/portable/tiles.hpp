// The schedule of a large Gemm. A block computes a tile of the result, and walks the depth in
// slabs. Each slab of both operands passes through shared memory, while the next is being loaded
// into registers. A quad is four neighbouring elements.
#pragma once

#include "backends/portable/dialect.hpp"
#include "backends/portable/gemm.hpp"

namespace plait::portable {

struct Tile {
  static constexpr int slab = 16;

  /// Along the rows, and along the columns.
  std::array<int, 2> threads;
  /// The quads that each thread computes.
  std::array<int, 2> quads;

  [[nodiscard]] int size(int axis) const { return 4 * threads[axis] * quads[axis]; }
  [[nodiscard]] int thread_count() const { return threads[0] * threads[1]; }
  [[nodiscard]] std::size_t shared_bytes() const;
};

/// With `split`, each index of the Gemm's first axis sums only that much of the depth.
gpu::Program generate_tiled(const Gemm& gemm, const std::optional<Kernel>& rest,
                            std::optional<std::int64_t> split, const Tile& tile,
                            const Dialect& dialect, bool may_move_vectors);

}  // namespace plait::portable
