// The two passes of nonzero().
#include "ops/indexing/nonzero.hpp"

#include "backends/gpu/ops/claims.hpp"

namespace plait::gpu {
namespace {

/// Loads the thread's share of a tile of the mask, and scans the threads' counts.
constexpr std::string_view count_flags = R"(
shared int pool0[pool_size];
index first = block;
first *= mask_tile;
int flags[share];
int sum0 = 0;
each (share) {
  index at = first + lane * share + v;
  flags[v] = mask(pick(at < size, at, 0)) * pick(at < size, 1, 0);
  sum0 += flags[v];
}
scan_lanes(lane, threads, 1);
)";

constexpr std::string_view count_tiles = R"(
count_flags;
if (lane == threads - 1) {
  counts(block, sum0);
}
)";

/// The positions pass through shared memory, so that adjacent threads store adjacent coordinates.
constexpr std::string_view locate_in_tiles = R"(
count_flags;
shared int places[mask_tile];
int found = pool0[side + threads - 1];
int next = 0;
if (lane > 0) {
  next = pool0[side + lane - 1];
}
each (share) {
  if (flags[v] != 0) {
    places[next] = lane * share + v;
    next += 1;
  }
}
barrier;
index start = counts(block) - found;
for (int i = lane; i < found; i += threads) {
  index rest = first + places[i];
  index coordinate = 0;
  unravel;
  table(last_axis * count + start + i, rest);
}
)";

/// For each axis but the last.
constexpr std::string_view unravel_axis = R"(
coordinate = rest / stride{0};
rest -= coordinate * stride{0};
table({0} * count + start + i, coordinate);
)";

/// Defines what count_flags needs.
void define_mask(KernelTemplate& kernel, const Tensor& mask, int threads, Lowering& lowering) {
  define_counting(kernel);
  kernel.input("mask", lowering.read(mask, DType::bool_, row_major(mask.ndim())), "int");
  kernel.index("size", mask.size());
  kernel.macro("count_flags", count_flags);
  kernel.macro("mask_tile", std::to_string(mask_tile));
  kernel.macro("share", std::to_string(mask_tile / threads));
  kernel.macro("pool_size", std::to_string(2 * threads));
}

}  // namespace

void lower_count_true(const Call& call, Lowering& lowering, const TemplateTarget& target) {
  const int threads = tile_threads(target.machine, sizeof(std::int32_t));
  const std::int64_t tiles = call.output().size();
  Lines counts{lowering.scratch({1, tiles, 1}, DType::int64), {}};
  KernelTemplate kernel(target, threads);
  define_mask(kernel, call.input(0), threads, lowering);
  kernel.output("counts", counts.x, "int");
  kernel.emit(count_tiles, tiles, lowering);
  counts.y = lowering.write(call.output(), DType::int64, row_major(1));
  emit_scan(counts, Reducer::sum, lowering, target);
}

void lower_locate_true(const Call& call, Lowering& lowering, const TemplateTarget& target) {
  const Tensor& mask = call.input(0);
  const int threads = tile_threads(target.machine, sizeof(std::int32_t));
  KernelTemplate kernel(target, threads);
  define_mask(kernel, mask, threads, lowering);
  kernel.input("counts", lowering.read(call.input(1), DType::int64, row_major(1)), "index");
  kernel.output("table", lowering.write(call.output(), DType::int64, row_major(2)), "index");
  kernel.index("count", call.output().shape(1));
  const Strides strides = dense_strides(mask.shape());
  std::string unravel;
  for (int axis = 0; axis < mask.ndim() - 1; ++axis) {
    kernel.index(fmt::format("stride{}", axis), strides[axis]);
    unravel += fmt::format(unravel_axis, axis);
  }
  kernel.macro("unravel", unravel);
  kernel.macro("last_axis", std::to_string(mask.ndim() - 1));
  kernel.emit(locate_in_tiles, call.input(1).size(), lowering);
}

}  // namespace plait::gpu
