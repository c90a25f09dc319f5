// The ops that every GPU runs as kernel templates: sorts, scans and the passes of nonzero().
//
// In each, a block of threads works on one tile in shared memory, and each thread on a few adjacent
// items of it. No block waits for another: what passes between them takes another launch.
#pragma once

#include "backends/gpu/kernel_template.hpp"
#include "backends/lines.hpp"
#include "ops/records.hpp"

namespace plait::gpu {

bool has_template(const Call& call);
void lower_template(const Call& call, Lowering& lowering, const TemplateTarget& target);

// The parts of lower_template().
void lower_sort(const Call& call, Lowering& lowering, const TemplateTarget& target);
void lower_scan(const Call& call, Lowering& lowering, const TemplateTarget& target);
void lower_count_true(const Call& call, Lowering& lowering, const TemplateTarget& target);
void lower_locate_true(const Call& call, Lowering& lowering, const TemplateTarget& target);

// Helpers for all of the above.

/// A thread's share of a tile. More would take too many registers, and fewer too many barriers.
inline constexpr int thread_items = 8;

/// An item of several words is passed to a function with # for the number of the word.
inline std::string word_of(std::string_view item, int word) {
  return replaced(item, "#", std::to_string(word));
}

/// The threads in a block whose tile takes this much shared memory for each item: a power of two.
int tile_threads(const Machine& machine, std::size_t item_bytes);
/// Defines `items`, `tile` and `slot(place)`, the index of a tile's item in shared memory.
void define_tile(KernelTemplate& kernel, int threads);
/// Defines scan_lanes(lane, threads, 1), which makes each thread's `sum0` the total up to it, and
/// leaves that in pool0[side + lane] too.
void define_counting(KernelTemplate& kernel);
void emit_scan(const Lines& lines, Reducer reducer, Lowering& lowering,
               const TemplateTarget& target);
/// The least power of two that reaches `count`, kept within [least, most].
int power_of_two_for(std::int64_t count, int least, int most);

}  // namespace plait::gpu
