#include "backends/gpu/ops/claims.hpp"

#include <algorithm>
#include <bit>

#include "ops/indexing/nonzero.hpp"
#include "ops/reduction/scans.hpp"
#include "ops/reduction/sorting.hpp"

namespace plait::gpu {

bool has_template(const Call& call) {
  const Tensor& y = call.output();
  return is_sort(y) || is_scan(y) || is_op(y, count_true_op) || is_op(y, locate_true_op);
}

void lower_template(const Call& call, Lowering& lowering, const TemplateTarget& target) {
  if (is_sort(call.output())) return lower_sort(call, lowering, target);
  if (is_scan(call.output())) return lower_scan(call, lowering, target);
  if (is_op(call.output(), count_true_op)) return lower_count_true(call, lowering, target);
  lower_locate_true(call, lowering, target);
}

int tile_threads(const Machine& machine, std::size_t item_bytes) {
  // Several such blocks fit a multiprocessor, so that one works while another is at a barrier.
  constexpr int usual = 256;
  const auto fitting = std::bit_floor(machine.shared_bytes / (thread_items * item_bytes));
  return static_cast<int>(
      std::min<std::size_t>(fitting, machine.block > 0 ? machine.block : usual));
}

void define_tile(KernelTemplate& kernel, int threads) {
  kernel.macro("items", std::to_string(thread_items));
  kernel.macro("tile", std::to_string(threads * thread_items));
  // A warp then touches all 32 banks, whether its items are adjacent or a thread's share apart.
  kernel.macro("slot", "((@0) ^ (((@0) >> 5) & (items - 1)))");
}

int power_of_two_for(std::int64_t count, int least, int most) {
  return static_cast<int>(std::bit_ceil<unsigned>(std::clamp<std::int64_t>(count, least, most)));
}

}  // namespace plait::gpu
