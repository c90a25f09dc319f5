// A stable radix sort of long rows, from the lowest byte of the keys up. For each byte, one launch
// counts the digits in each tile, a scan of the counts says where each tile's items of a digit go,
// and one more launch moves them there.
#include "backends/gpu/ops/sort_passes.hpp"

namespace plait::gpu {
namespace {

constexpr int radix_digits = 256;

/// The counts are [rows, digits, pieces].
constexpr std::string_view count_digits = R"(
shared atomic int histogram[digits];
load_tile;
for (int i = lane; i < digits; i += threads) {
  exchange(histogram[i], 0);
}
barrier;
each (items) {
  if (inside[v]) {
    add(histogram[digit(mine#[v])], 1);
  }
}
barrier;
for (int i = lane; i < digits; i += threads) {
  counts((first_row * digits + i) * pieces + piece, add(histogram[i], 0));
}
)";

/// It first sorts the tile by the digit, so that neighbouring threads store neighbouring items.
/// That takes two rounds of four bits, in which each thread has 16 counters of its own. Those are
/// halves of words, and so fill one tile.
constexpr std::string_view move_by_digit = R"(
shared int pool$[tile];
shared int offsets[digits];
load_tile;
for (int i = lane; i < digits; i += threads) {
  offsets[i] = ends((first_row * digits + i) * pieces + piece);
}
each (items) {
  pool$[slot(v * threads + lane)] = mine$[v];
}
for (int bit = 0; bit < 8; bit += 4) {
  barrier;
  each (items) {
    mine$[v] = pool$[slot(lane * items + v)];
  }
  barrier;
  each (items) {
    pool1[slot(v * threads + lane)] = 0;
  }
  int ranks[items];
  each (items) {
    find_counter;
    ranks[v] = counted;
    pool1[counter] += pick(is_upper, 0x10000, 1);
  }
  barrier;

  int before[items];
  int sum0 = 0;
  each (items) {
    before[v] = sum0;
    sum0 += pool1[slot(lane * items + v)];
  }
  int start = -sum0;
  scan_lanes(lane, threads, 1);
  // The upper halves count the items that follow all those of the lower halves.
  start += sum0 + ((pool0[side + threads - 1] & 0xffff) << 16);
  each (items) {
    pool1[slot(lane * items + v)] = start + before[v];
  }
  barrier;
  each (items) {
    find_counter;
    ranks[v] += counted;
  }
  barrier;
  each (items) {
    pool$[slot(ranks[v])] = mine$[v];
  }
}
barrier;

// Padding has the last digit, so it follows the real items.
int real = min(tile, row_length - piece * tile);
int own_digits[items];
each (items) {
  int place = v * threads + lane;
  own_digits[v] = digit(pool#[slot(place)]);
  int next = digit(pool#[slot((place + 1) & (tile - 1))]);
  if (place + 1 == real || (place < real && next != own_digits[v])) {
    offsets[own_digits[v]] -= place + 1;
  }
}
barrier;
each (items) {
  int place = v * threads + lane;
  int along = offsets[own_digits[v]] + place;
  if (place < real && along < sorted_length) {
    store(first_row * sorted_length + along);
  }
}
)";

constexpr std::string_view find_counter = R"(
int nibble = shift_right(digit(mine#[v]), bit);
int counter = slot((nibble & 7) * threads + lane);
bool is_upper = (nibble & 8) != 0;
int counted = pick(is_upper, pool1[counter] >> 16, pool1[counter] & 0xffff);
)";
static_assert(thread_items == 8, "a thread's 16 counters must fill its share of a tile");

/// Defines digit(item), as this byte of a key's words.
void define_digit(KernelTemplate& kernel, int byte, int words) {
  constexpr int top_byte = 3;
  kernel.macro("digits", std::to_string(radix_digits));
  kernel.number("digit_shift", 8 * (byte % 4));
  kernel.number("sign_bit", byte % 4 == top_byte ? radix_digits / 2 : 0);
  kernel.number("reads_high", byte > top_byte, DType::bool_);
  kernel.macro("digit", "((shift_right(digit_word(@0), digit_shift) & 255) ^ sign_bit)");
  kernel.function("digit_word", [words](const KernelTemplate::Arguments& item) {
    if (words == 2) return word_of(item[0], 1);
    return fmt::format("pick(reads_high, {}, {})", word_of(item[0], 2), word_of(item[0], 1));
  });
}

}  // namespace

void emit_radix_sort(SortPasses& passes) {
  const TemplateTarget& target = passes.target;
  const int words = passes.words();
  // One more byte for each item leaves room for the offsets.
  const int threads = tile_threads(target.machine, (words * sizeof(std::int32_t)) + 1);
  const std::int64_t pieces = ceil_div(passes.length(), std::int64_t{threads} * thread_items);
  const std::int64_t blocks = passes.rows() * pieces;
  const auto table = [&] {
    return passes.lowering.scratch({passes.rows(), radix_digits * pieces, 1}, DType::int32);
  };
  const int end = 4 * (words - 1);
  for (int byte = end - passes.key_bytes(); byte < end; ++byte) {
    const Lines counts{table(), table()};
    KernelTemplate count(target, threads, words);
    passes.define_loading(count, threads);
    define_digit(count, byte, words);
    count.output("counts", counts.x, "int");
    count.emit(count_digits, blocks, passes.lowering);

    emit_scan(counts, Reducer::sum, passes.lowering, target);

    KernelTemplate move(target, threads, words);
    passes.define_loading(move, threads);
    passes.define_result(move, passes.length(), byte + 1 == end);
    define_digit(move, byte, words);
    define_counting(move);
    move.input("ends", counts.y, "int");
    move.macro("find_counter", find_counter);
    move.emit(move_by_digit, blocks, passes.lowering);
  }
}

}  // namespace plait::gpu
