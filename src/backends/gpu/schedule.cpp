// Picks the vector width, the shape of a block and the split of long rows for each schedule.
#include "backends/gpu/schedule.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace plait::gpu {
namespace {

constexpr std::int64_t warp_size = 32;
/// Small blocks spread a small kernel over more multiprocessors.
constexpr std::int64_t usual_block = 128;
/// The most threads for one row, and for a block of columns. Dialects size their launch bounds and
/// shared memory to these.
constexpr std::int64_t longest_row_block = 512;
constexpr std::int64_t column_block = 256;
/// An RGB image is padded to this many channels, which are then one vector.
constexpr int padded_pixel = 4;
/// The threads on a multiprocessor that hide the latency of memory.
constexpr std::int64_t busy_threads = 1024;
/// A thread walks a column this short faster than several threads can combine their parts.
constexpr std::int64_t short_column = 16;
/// The same for Fit::universal, where several threads would need a barrier to be compiled.
constexpr std::int64_t short_universal_column = 32;
/// One thread takes a small window fastest. It takes a larger one if there are threads enough.
constexpr std::int64_t small_window = 25;
constexpr std::int64_t largest_window = 49;
/// The iterations that a lane must have along its row before splitting pays for its extra launches,
/// and the iterations that the lane keeps after it.
constexpr std::int64_t iterations_worth_splitting = 32;
constexpr std::int64_t iterations_after_splitting = 8;
/// The most terms that a thread adds one by one, which bounds a sum's rounding error. And lavapipe
/// silently ends a thread's loops, even integer division's, after 65,535 iterations in all.
constexpr std::int64_t most_iterations = 256;
/// A launch may have 65,535 blocks along y.
constexpr std::int64_t most_splits = 1 << 15;

std::int64_t power_of_two_above(std::int64_t n) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(n)));
}

/// A full vector or none, so that new shapes meet at most two programs.
int choose_width(const Kernel& kernel, std::size_t axis, int widest_vector) {
  const int widest = kernel.extent[axis] == padded_pixel ? padded_pixel : widest_vector;
  int width = 1;
  for (const Access& access : kernel.accesses) {
    const int full = std::min<int>(widest, vector_bytes / byte_size(access.dtype));
    if (kernel.extent[axis] % full == 0 && is_vector_access(access, axis, full)) {
      width = std::max(width, full);
    }
  }
  return width;
}

void share_rows(Geometry& geometry, std::int64_t fixed_block) {
  const std::int64_t length = geometry.row_length;
  const std::int64_t lanes = length <= warp_size || fixed_block > 0 ? power_of_two_above(length)
                                                                    : round_up(length, warp_size);
  geometry.lanes = std::min(lanes, fixed_block > 0 ? fixed_block : longest_row_block);
  geometry.rows_per_block = std::max<std::int64_t>(1, usual_block / geometry.lanes);
  geometry.resident = length > 0 && length <= geometry.lanes;
}

void share_columns(Geometry& geometry, std::int64_t wanted_threads, std::int64_t fixed_block) {
  const std::int64_t block = fixed_block > 0 ? fixed_block : column_block;
  // Enough neighbours in a block that together they read whole cache lines.
  const std::int64_t side_by_side =
      std::min(power_of_two_above(geometry.row_count), geometry.width > 1 ? 8 : warp_size);
  if (!geometry.is_unrolled &&
      geometry.row_length > (geometry.is_universal ? short_universal_column : short_column)) {
    const std::int64_t wanted_lanes = std::max(ceil_div(wanted_threads, geometry.row_count),
                                               ceil_div(geometry.row_length, most_iterations));
    geometry.lanes =
        std::min({power_of_two_above(wanted_lanes), power_of_two_above(geometry.row_length / 2),
                  std::max<std::int64_t>(block / side_by_side, 1)});
  }
  geometry.rows_per_block = geometry.lanes == 1 ? usual_block : block / geometry.lanes;
}

}  // namespace

DType choose_index_dtype(const Kernel& kernel) {
  std::int64_t furthest = 0;
  for (const Access& access : kernel.accesses) {
    const Reach reach = reach_of(kernel.extent, access.strides);
    furthest = std::max(furthest, reach.highest - reach.lowest);
  }
  std::int64_t moved = 0;
  for (const Instruction& instruction : kernel.code) {
    const Instruction::Index& index = instruction.index;
    moved = std::max(moved, index.size * std::max<std::int64_t>(std::abs(index.stride), 1));
  }
  const std::int64_t largest =
      std::max({furthest + moved, kernel.row_count(), kernel.row_length()});
  return largest < int32_limit ? DType::int32 : DType::int64;
}

bool is_vector_access(const Access& access, std::size_t axis, int width) {
  const std::int64_t unit = std::min<std::int64_t>(width, vector_bytes / byte_size(access.dtype));
  for (std::size_t other = 0; other < access.strides.size(); ++other) {
    if (other != axis && access.strides[other] % unit != 0) return false;
  }
  return width > 1 && access.strides[axis] == 1 && access.offset % unit == 0;
}

BoundedKernel in_tiles(BoundedKernel kernel) {
  // Up to this length, a warp covers several whole rows as it is.
  constexpr std::int64_t short_row = 16;
  // A smaller kernel finds what its neighbours loaded still in the first-level cache.
  constexpr std::int64_t least_elements = 1 << 16;
  const std::int64_t length = kernel.extent.back();
  const std::int64_t tile = std::gcd(length, short_row);
  if (kernel.schedule != Kernel::Schedule::map || !kernel.bounds.empty() || length <= short_row ||
      tile < padded_pixel || element_count(kernel.extent) < least_elements)
    return kernel;
  for (const Instruction& instruction : kernel.code) {
    if (instruction.kind != Instruction::Kind::load) continue;
    const Strides& strides = kernel.accesses[instruction.access].strides;
    const auto adjacent = std::ranges::find(strides, 1) - strides.begin();
    if (strides.back() <= 1 || adjacent == std::ssize(strides)) continue;
    // [..., adjacent, ..., last] becomes [..., last / tile, adjacent, tile].
    const auto rearrange = [adjacent](Shape& values, std::int64_t outer, std::int64_t inner) {
      values.back() = outer;
      std::rotate(values.begin() + adjacent, values.begin() + adjacent + 1, values.end());
      values.push_back(inner);
    };
    rearrange(kernel.extent, length / tile, tile);
    ++kernel.kept_axes;
    for (Access& x : kernel.accesses)
      rearrange(x.strides, x.strides.back() * tile, x.strides.back());
    break;
  }
  return kernel;
}

Geometry choose_geometry(const BoundedKernel& kernel, const Machine& machine, Fit fit) {
  const bool rows = kernel.schedule == Kernel::Schedule::rows;
  const std::size_t axis = (rows ? kernel.extent.size() : kernel.kept_axes) - 1;
  const int width = fit == Fit::tailored ? choose_width(kernel, axis, machine.widest_vector) : 1;
  Geometry geometry{.vector_axis = axis,
                    .width = width,
                    .index_dtype = choose_index_dtype(kernel),
                    .is_universal = fit == Fit::universal,
                    .row_count = kernel.row_count() / (rows ? 1 : width),
                    .row_length = kernel.row_length() / (rows ? width : 1)};

  const std::int64_t wanted_threads = machine.multiprocessors * busy_threads;
  if (rows) {
    share_rows(geometry, machine.block);
    geometry.resident &= fit == Fit::tailored;
  } else {
    geometry.is_unrolled =
        fit == Fit::tailored && !kernel.bounds.empty() &&
        kernel.schedule == Kernel::Schedule::columns && geometry.row_length <= largest_window &&
        (geometry.row_length <= small_window || geometry.row_count >= wanted_threads / 8);
    share_columns(geometry, wanted_threads, machine.block);
  }
  if (machine.block > 0) geometry.rows_per_block = machine.block / geometry.lanes;
  // Each reduction of a split row has a buffer for its partial results.
  const auto reductions =
      std::ranges::count(kernel.code, Instruction::Kind::reduce, &Instruction::kind);
  if (const std::int64_t iterations = geometry.row_length / geometry.lanes;
      iterations >= iterations_worth_splitting && !geometry.is_unrolled &&
      kernel.accesses.size() + reductions < machine.buffers) {
    const std::int64_t idle = wanted_threads / (geometry.row_count * geometry.lanes);
    geometry.splits =
        std::clamp<std::int64_t>(idle, std::min(ceil_div(iterations, most_iterations), most_splits),
                                 iterations / iterations_after_splitting);
  }
  return geometry;
}

}  // namespace plait::gpu
