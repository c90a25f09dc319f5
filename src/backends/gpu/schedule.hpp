// How the threads of a GPU share the points of a Kernel.
//
// Each thread works on a vector: `width` neighbours along the axis that is adjacent in memory. A
// row of the kernel (for `map` and `columns`, a vector of rows) belongs to `lanes` threads of one
// block, which take turns along it and then combine what they found. The block's x axis runs along
// memory: over the lanes for `rows`, and over the rows otherwise.
#pragma once

#include <cstdint>

#include "compiler/kernel.hpp"

namespace plait::gpu {

/// The widest access that a thread can make. Every buffer must be aligned to it.
inline constexpr int vector_bytes = 16;

struct Geometry {
  // These shape the source.
  std::size_t vector_axis = 0;
  int width = 1;
  /// Each lane has at most one vector of its row, which then stays in registers for all passes.
  bool resident = false;
  DType index_dtype = DType::int32;

  // These are arguments of the launch.
  /// The points of the kept axes and of the reduced axes, with a vector counted as one.
  std::int64_t row_count = 1;
  std::int64_t row_length = 1;
  int lanes = 1;
  int rows_per_block = 1;
  /// The blocks that share each row. With more than one, each pass is a launch of its own.
  int splits = 1;
};

enum class Fit : std::uint8_t {
  /// The fastest for these sizes.
  tailored,
  /// Its source serves any sizes and any alignment.
  general,
};
Geometry choose_geometry(const Kernel& kernel, int multiprocessors, Fit fit = Fit::tailored);

/// Whether `access` can move `width` neighbours along `axis` as one aligned vector.
bool is_vector_access(const Access& access, std::size_t axis, int width);

}  // namespace plait::gpu
