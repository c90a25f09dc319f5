// How the threads of a GPU share the points of a Kernel.
//
// Each thread works on a vector: `width` neighbours along the axis that is adjacent in memory. A
// row of the kernel (for `map` and `columns`, a vector of rows) belongs to `lanes` threads of one
// block, which stride along it and then combine their partial results. The block's x axis runs
// along memory: over the lanes for `rows`, and over the rows otherwise.
#pragma once

#include <cstdint>
#include <limits>

#include "backends/gpu/program.hpp"

namespace plait::gpu {

/// The widest access that a thread can make. Every buffer must be aligned to it.
inline constexpr int vector_bytes = 16;
/// A kernel of at most this many points takes only the time of a launch, however it is scheduled.
inline constexpr std::int64_t tiny_kernel = 8192;
/// Indices below this are int32. It leaves room for a loop counter to pass the end of its row.
inline constexpr std::int64_t int32_limit = std::int64_t{1} << 30;

/// What a schedule needs to know of a device.
struct Machine {
  int multiprocessors = 1;
  /// The block size, for languages whose source has to state it: a power of two, which the source
  /// divides among its axes. If zero, each launch chooses its own.
  int block = 0;
  /// Wider vectors would cost more registers than they save loads.
  int widest_vector = 8;
  /// The most buffers that a program may have.
  std::size_t buffers = std::numeric_limits<std::size_t>::max();
  /// The memory that a block's threads may share. The default is what CUDA always allows.
  std::size_t shared_bytes = 48 << 10;
  /// Whether its indices may have 64 bits.
  bool has_long_indices = true;
};

struct Geometry {
  // These affect the source.
  std::size_t vector_axis = 0;
  int width = 1;
  /// Whether each lane has at most one vector of its row, which stays in registers for all passes.
  bool resident = false;
  /// Whether the row is a small window, whose sizes are in the source and which one thread walks.
  bool is_unrolled = false;
  DType index_dtype = DType::int32;
  /// Every stride is an argument, even zero or one.
  bool is_universal = false;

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
  /// Its source serves any strides too. For kernels so small that compiling is their main cost.
  universal,
};
Geometry choose_geometry(const BoundedKernel& kernel, const Machine& machine,
                         Fit fit = Fit::tailored);
/// The same map, in an order in which neighbouring threads also read neighbouring elements of an
/// input that is transposed.
BoundedKernel in_tiles(BoundedKernel kernel);
/// int32 if that can count the kernel's points and address all of its accesses, or else int64.
DType choose_index_dtype(const Kernel& kernel);

/// Whether `access` can move `width` neighbours along `axis` as one aligned vector.
bool is_vector_access(const Access& access, std::size_t axis, int width);

}  // namespace plait::gpu
