// A stable merge sort. One launch sorts each tile, and each later one merges pairs of sorted runs.
// Top-k cuts every run to about k items, so that each merge halves the work that is left.
#include <bit>

#include "backends/gpu/ops/sort_passes.hpp"

namespace plait::gpu {
namespace {

/// Gives a thread the items from `diagonal` on of the merge of pool[start, middle) with
/// pool[middle, stop). The binary search finds how many before those come from each run.
constexpr std::string_view merge_runs = R"(
int low = max(0, diagonal - (stop - middle));
int high = min(diagonal, middle - start);
while (low < high) {
  int probe = (low + high) >> 1;
  int in_left = slot(start + probe);
  int in_right = slot(middle + diagonal - 1 - probe);
  bool is_past = precedes(pool#[in_right], pool#[in_left]);
  high = pick(is_past, probe, high);
  low = pick(is_past, low, probe + 1);
}
int i = start + low;
int j = middle + diagonal - low;
int left$ = pool$[slot(i & (tile - 1))];
int right$ = pool$[slot(j & (tile - 1))];
each (items) {
  bool takes_right = j < stop && (i >= middle || precedes(right#, left#));
  mine$[v] = pick(takes_right, right$, left$);
  i += pick(takes_right, 0, 1);
  j += pick(takes_right, 1, 0);
  int place = pick(takes_right, j, i) & (tile - 1);
  int next$ = pool$[slot(place)];
  left$ = pick(takes_right, left$, next$);
  right$ = pick(takes_right, next$, right$);
}
)";

/// Moves the first @0 items from the threads to the pool.
constexpr std::string_view publish_items = R"(
barrier;
if (lane * items < @0) {
  each (items) {
    pool$[slot(lane * items + v)] = mine$[v];
  }
}
barrier;
)";

constexpr std::string_view order_neighbours = R"(
bool swaps = precedes(mine#[@0 + 1], mine#[@0]);
int earlier$ = mine$[@0];
mine$[@0] = pick(swaps, mine$[@0 + 1], earlier$);
mine$[@0 + 1] = pick(swaps, earlier$, mine$[@0 + 1]);
)";

/// Padding stays behind the real items, since the sort is stable.
constexpr std::string_view sort_tiles = R"(
shared int pool$[tile];
load_tile;
each (items) {
  pool$[slot(v * threads + lane)] = mine$[v];
}
barrier;
each (items) {
  mine$[v] = pool$[slot(lane * items + v)];
}
// An odd-even transposition sort, which is stable.
for (int turn = 0; turn < items; turn += 2) {
  each (even_pairs) {
    order(2 * v);
  }
  each (odd_pairs) {
    order(2 * v + 1);
  }
}

// The runs stay packed at the start of the pool as they are cut, so whole warps fall idle.
int live = tile;
for (int width = items; width < span; width *= 2) {
  publish(live);
  bool cuts = width >= kept;
  int run = min(width, kept);
  live = pick(cuts, live / 2, live);
  if (lane * items < live) {
    int diagonal = (lane * items) & (pick(cuts, run, 2 * run) - 1);
    int start = (lane * items - diagonal) * pick(cuts, 2, 1);
    int middle = start + run;
    int stop = middle + run;
    merge;
  }
}
publish(live);
each (items) {
  int place = v * threads + lane;
  index row = first_row + shift_right(place, kept_bits);
  int along = piece * kept + (place & (kept - 1));
  if (place < live && row < rows && along < sorted_length) {
    store(row * sorted_length + along);
  }
}
)";

/// Each block makes one tile of the merge of two runs.
constexpr std::string_view merge_tiles = R"(
shared int pool$[tile];
int mine$[items];
index row = block / pieces;
int first = (block % pieces) * tile;
int pair = first / merged;
int skipped = first - pair * merged;
int left_count = min(run, row_length - pair * 2 * run);
int right_count = min(run, row_length - pair * 2 * run - left_count);
int stop = min(tile, left_count + right_count - skipped);
index left_run = row * row_length + pair * 2 * run;
index right_run = left_run + left_count;

// How many items of the left run come before the tile's start, and before its end. A group of
// threads searches for each, since a binary search would wait for memory five times as often.
int side = (lane / probes) & 1;
int edge = skipped + side * stop;
int least = max(0, edge - right_count);
int most = min(edge, left_count);
for (int reach = run; reach > 0; reach /= probes) {
  int stride = (most - least) / probes + 1;
  int tried = least + (lane % probes + 1) * stride - 1;
  int is_before = 0;
  if (lane < 2 * probes && tried < most) {
    int a$ = unsorted(left_run + tried + $ * unsorted_plane);
    int b$ = unsorted(right_run + edge - 1 - tried + $ * unsorted_plane);
    is_before = pick(precedes(b#, a#), 0, 1);
  }
  pool0[lane] = is_before;
  barrier;
  int passed = 0;
  for (int leap = probes / 2; leap > 0; leap /= 2) {
    passed += leap * pool0[side * probes + passed + leap - 1];
  }
  least += passed * stride;
  most = min(most, least + stride - 1);
  barrier;
}
pool0[lane] = least;
barrier;
int left_skipped = pool0[0];
int middle = pool0[probes] - left_skipped;
barrier;

each (items) {
  int place = min(v * threads + lane, stop - 1);
  index at = place + pick(place < middle, left_run + left_skipped, right_run + skipped - left_skipped - middle);
  pool$[slot(v * threads + lane)] = unsorted(at + $ * unsorted_plane);
}
barrier;
int start = 0;
int diagonal = min(lane * items, stop);
merge;
publish(tile);
each (items) {
  int place = v * threads + lane;
  if (first + place < sorted_length) {
    store(row * sorted_length + first + place);
  }
}
)";

class MergeSort {
 public:
  explicit MergeSort(SortPasses& passes)
      : passes_(passes),
        threads_(tile_threads(passes.target.machine, passes.words() * sizeof(std::int32_t))),
        tile_(threads_ * thread_items) {}

  void emit() {
    // If each tile shrinks this much, sorting tiles again and again beats merging runs.
    constexpr int least_shrinking = 4;
    if (passes_.k() * least_shrinking <= tile_) {
      while (!is_done_) emit_tile_sort(passes_.k());
      return;
    }
    emit_tile_sort(tile_);
    for (std::int64_t run = tile_; !is_done_;) run = emit_merge(run);
  }

 private:
  void emit_tile_sort(std::int64_t wanted) {
    const int span = power_of_two_for(passes_.length(), thread_items, tile_);
    const int kept = power_of_two_for(wanted, thread_items, span);
    const std::int64_t blocks =
        ceil_div(passes_.rows(), tile_ / span) * ceil_div(passes_.length(), tile_);
    KernelTemplate kernel(passes_.target, threads_, passes_.words());
    passes_.define_loading(kernel, threads_);
    define_pass(kernel, tile_, kept);
    kernel.number("kept", kept);
    kernel.number("kept_bits", std::countr_zero<unsigned>(kept));
    kernel.macro("order", order_neighbours);
    kernel.macro("even_pairs", std::to_string(thread_items / 2));
    kernel.macro("odd_pairs", std::to_string((thread_items / 2) - 1));
    kernel.emit(sort_tiles, blocks, passes_.lowering);
  }

  /// Takes the length of the runs, and returns that of the merged ones. Both are whole tiles.
  std::int64_t emit_merge(std::int64_t run) {
    constexpr int warp = 32;
    const std::int64_t merged = std::min(2 * run, round_up(passes_.k(), tile_));
    KernelTemplate kernel(passes_.target, threads_, passes_.words());
    passes_.define_source(kernel, threads_);
    define_pass(kernel, 2 * run, merged);
    const std::int64_t pieces = ceil_div(passes_.length(), tile_);
    kernel.number("pieces", pieces);
    kernel.number("run", run);
    kernel.number("merged", merged);
    kernel.macro("probes", std::to_string(std::min(warp, threads_ / 2)));
    kernel.emit(merge_tiles, passes_.rows() * pieces, passes_.lowering);
    return merged;
  }

  /// For a pass that sorts each `group` items of a row, and keeps the first `kept` of them.
  void define_pass(KernelTemplate& kernel, std::int64_t group, std::int64_t kept) {
    const std::int64_t earlier_groups = (passes_.length() - 1) / group;
    const std::int64_t last_group = passes_.length() - (earlier_groups * group);
    is_done_ = earlier_groups == 0;
    passes_.define_result(kernel, (earlier_groups * kept) + std::min(kept, last_group), is_done_);
    kernel.macro("merge", merge_runs);
    kernel.macro("publish", publish_items);
    kernel.function("precedes", [words = passes_.words()](const KernelTemplate::Arguments& items) {
      const auto test = [&](std::string_view sign, int word) {
        return fmt::format("({} {} {})", word_of(items[0], word), sign, word_of(items[1], word));
      };
      if (words == 2) return test("<", 1);
      return fmt::format("({} || ({} && {}))", test("<", 2), test("==", 2), test("<", 1));
    });
  }

  SortPasses& passes_;
  int threads_;
  int tile_;
  bool is_done_ = false;
};

}  // namespace

void emit_merge_sort(SortPasses& passes) { MergeSort(passes).emit(); }

}  // namespace plait::gpu
