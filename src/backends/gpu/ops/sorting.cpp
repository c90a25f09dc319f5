// A stable merge sort. One launch sorts each tile, and each later one merges pairs of sorted runs.
// Top-k cuts every run to about k items, so that each merge halves the work that is left.
//
// An item is a few int32 words: the element's position in its row, and then its key, from the low
// word up. Keys are made from the elements' bits, so sorting needs no float64 and flushes nothing.
#include <bit>

#include "backends/gpu/ops/claims.hpp"
#include "backends/lines.hpp"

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

/// Stores the pool's item `place` at @0.
constexpr std::string_view store_item = R"(
if (is_last) {
  y(@0, pool0[slot(place)]);
} else {
  sorted(@0 + $ * sorted_plane, pool$[slot(place)]);
}
)";

constexpr std::string_view order_neighbours = R"(
bool swaps = precedes(mine#[@0 + 1], mine#[@0]);
int earlier$ = mine$[@0];
mine$[@0] = pick(swaps, mine$[@0 + 1], earlier$);
mine$[@0 + 1] = pick(swaps, earlier$, mine$[@0 + 1]);
)";

/// A tile is one piece of a long row, or several short rows that are each padded to `span` items.
/// Padding has the largest key, and stays behind the real items since the sort is stable.
constexpr std::string_view sort_tiles = R"(
shared int pool$[tile];
int mine$[items];
int piece = block % pieces;
index first_row = block / pieces;
first_row *= shift_right(tile, span_bits);

// Loads are unconditional, so that a thread waits for all of them at once.
index at[items];
bool inside[items];
each (items) {
  index row = first_row + shift_right(v * threads + lane, span_bits);
  mine0[v] = piece * tile + ((v * threads + lane) & (span - 1));
  inside[v] = row < rows && mine0[v] < row_length;
  at[v] = pick(inside[v], row * row_length + mine0[v], 0);
}
if (is_first) {
  each (items) {
    make_key;
  }
} else {
  each (items) {
    mine$[v] = unsorted(at[v] + $ * unsorted_plane);
  }
}
each (items) {
  pool$[slot(v * threads + lane)] = pick(inside[v], mine$[v], 0x7fffffff);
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

/// Template text that turns the element at[v] into a key, whose order as a signed integer is the
/// element's. `flip` is all ones for a descending sort.
std::string key_text(DType dtype) {
  constexpr std::string_view sign = "(-0x7fffffff - 1)";
  const int bits = 8 * static_cast<int>(byte_size(dtype));
  std::string text = bits == 64 ? "int low = x(2 * at[v]);\nint high = x(2 * at[v] + 1);\n"
                                : "int low = 0;\nint high = x(at[v]);\n";
  if (is_floating(dtype)) {
    // The zeros tie, and so do all NaNs, which come last.
    static const std::map<DType, int> infinities{{DType::float16, 0x7c00},
                                                 {DType::bfloat16, 0x7f80},
                                                 {DType::float32, 0x7f800000},
                                                 {DType::float64, 0x7ff00000}};
    text += fmt::format(R"(int size = high & {0};
bool is_number = size < {1} || (size == {1} && low == 0);
int negative = pick(high < 0 && (size | low) != 0, -1, 0);
high = pick(is_number, size ^ negative, 0x7fffffff);
low = pick(is_number, low ^ negative, 0);
)",
                        (1U << (std::min(bits, 32) - 1)) - 1, infinities.at(dtype));
  } else if (is_unsigned(dtype)) {
    text += fmt::format("high ^= {};\n", sign);
  }
  if (bits < 64) return text + "mine1[v] = high ^ flip;";
  return text + fmt::format("mine1[v] = (low ^ {}) ^ flip;\nmine2[v] = high ^ flip;", sign);
}

/// `x` as the integers that key_text() reads.
Operand as_words(Operand x) {
  const std::int64_t words = ceil_div(bit_width(x.dtype), 32);
  if (bit_width(x.dtype) >= 32) {
    x.dtype = DType::int32;
  } else if (is_floating(x.dtype)) {
    x.dtype = DType::int16;
  }
  x.shape = {element_count(x.shape) * words};
  x.layout = {{1}, x.layout.offset * words};
  return x;
}

class MergeSort {
 public:
  MergeSort(const Call& call, Lowering& lowering, const TemplateTarget& target)
      : lowering_(lowering),
        target_(target),
        lines_(lines_as_rows(call, lowering)),
        descending_(call.attr<bool>("descending")),
        rows_(lines_.x.shape[0]),
        k_(lines_.y.shape[1]),
        words_(bit_width(lines_.x.dtype) == 64 ? 3 : 2),
        threads_(tile_threads(target.machine, words_ * sizeof(std::int32_t))),
        tile_(threads_ * thread_items),
        length_(lines_.x.shape[1]) {}

  void emit() {
    if (length_ > int32_limit) fail("a GPU cannot sort an axis of {} elements", length_);
    if (keeps_few()) {
      while (!is_done_) emit_tile_sort();
      return;
    }
    emit_tile_sort();
    for (std::int64_t run = tile_; !is_done_;) run = emit_merge(run);
  }

 private:
  /// Whether each tile shrinks so much that sorting tiles again and again beats merging runs.
  [[nodiscard]] bool keeps_few() const {
    constexpr int least_shrinking = 4;
    return k_ * least_shrinking <= tile_;
  }

  void emit_tile_sort() {
    const int span = power_of_two_for(length_, thread_items, tile_);
    // Merges need runs of whole tiles.
    const int kept = power_of_two_for(keeps_few() ? k_ : tile_, thread_items, span);
    const std::int64_t pieces = ceil_div(length_, tile_);
    KernelTemplate kernel(target_, threads_, words_);
    kernel.input("x", as_words(lines_.x), "int");
    kernel.number("is_first", !items_.defined(), DType::bool_);
    kernel.number("flip", descending_ ? -1 : 0);
    kernel.index("rows", rows_);
    kernel.number("pieces", pieces);
    kernel.number("span", span);
    kernel.number("span_bits", std::countr_zero<unsigned>(span));
    kernel.number("kept", kept);
    kernel.number("kept_bits", std::countr_zero<unsigned>(kept));
    kernel.macro("make_key", key_text(lines_.x.dtype));
    kernel.macro("order", order_neighbours);
    kernel.macro("even_pairs", std::to_string(thread_items / 2));
    kernel.macro("odd_pairs", std::to_string((thread_items / 2) - 1));
    define_pass(kernel, tile_, kept);
    kernel.emit(sort_tiles, ceil_div(rows_, tile_ / span) * pieces, lowering_);
  }

  /// Takes the length of the runs, and returns that of the merged ones.
  std::int64_t emit_merge(std::int64_t run) {
    constexpr int warp = 32;
    const std::int64_t merged = std::min(2 * run, round_up(k_, tile_));
    KernelTemplate kernel(target_, threads_, words_);
    define_pass(kernel, 2 * run, merged);
    const std::int64_t pieces = ceil_div(length_, tile_);
    kernel.number("pieces", pieces);
    kernel.number("run", run);
    kernel.number("merged", merged);
    kernel.macro("probes", std::to_string(std::min(warp, threads_ / 2)));
    kernel.emit(merge_tiles, rows_ * pieces, lowering_);
    return merged;
  }

  /// Defines what both kernels use, for a pass that sorts each `group` items of a row and keeps the
  /// first `kept`. Then moves on to what that pass leaves.
  void define_pass(KernelTemplate& kernel, std::int64_t group, std::int64_t kept) {
    const std::int64_t whole_groups = (length_ - 1) / group;
    const std::int64_t left =
        (whole_groups * kept) + std::min(kept, length_ - (whole_groups * group));
    is_done_ = whole_groups == 0;
    // One program serves all passes, so it needs a buffer even where it touches none.
    const Operand sorted = lowering_.scratch({words_, is_done_ ? 1 : rows_ * left}, DType::int32);
    if (!items_.defined()) items_ = sorted;
    kernel.input("unsorted", items_, "int");
    kernel.index("unsorted_plane", items_.shape[1]);
    kernel.number("row_length", length_);
    items_ = sorted;
    length_ = is_done_ ? k_ : left;
    kernel.output("sorted", sorted, "int");
    kernel.index("sorted_plane", sorted.shape[1]);
    kernel.number("sorted_length", length_);
    kernel.output("y", lines_.y, "int");
    kernel.number("is_last", is_done_, DType::bool_);

    define_tile(kernel, threads_);
    kernel.macro("merge", merge_runs);
    kernel.macro("publish", publish_items);
    kernel.macro("store", store_item);
    kernel.function("precedes", [words = words_](const KernelTemplate::Arguments& items) {
      const auto test = [&](std::string_view sign, int word) {
        return fmt::format("({} {} {})", word_of(items[0], word), sign, word_of(items[1], word));
      };
      if (words == 2) return test("<", 1);
      return fmt::format("({} || ({} && {}))", test("<", 2), test("==", 2), test("<", 1));
    });
  }

  Lowering& lowering_;
  const TemplateTarget& target_;
  Lines lines_;
  bool descending_;
  std::int64_t rows_;
  std::int64_t k_;
  int words_;
  int threads_;
  int tile_;
  /// What the last pass left: [words, rows × length].
  Operand items_;
  std::int64_t length_;
  bool is_done_ = false;
};

}  // namespace

void lower_sort(const Call& call, Lowering& lowering, const TemplateTarget& target) {
  MergeSort(call, lowering, target).emit();
}

}  // namespace plait::gpu
