// Sorting and top-k. Elements become unsigned keys in the same order, which a radix sort orders.
// Top-k sorts only candidates: the elements that beat the kth best of those seen before them.
#include <array>
#include <bit>
#include <numeric>

#include "backends/cpu/launch.hpp"
#include "backends/cpu/memory.hpp"
#include "backends/cpu/threads.hpp"
#include "backends/lines.hpp"
#include "core/tensor/convert.hpp"

namespace plait::cpu {
namespace {

/// The most items that one thread sorts alone. They and their copy stay in its cache.
constexpr std::int64_t most_private_items = 1 << 16;
/// Up to this many items, comparing all pairs takes less time than a radix sort's tables.
constexpr std::int64_t most_compared_items = 48;
/// Top-k collects at least this many candidates before it sorts them.
constexpr std::int64_t fewest_candidates = 8;
/// Keys are made, and tested against top-k's threshold, in blocks of this many, which vectorises.
constexpr std::int64_t key_block = 32;
/// Sorting an element costs about as much as reading this many floats.
constexpr std::int64_t sorting_cost = 32;

/// Turns the bits of an element into its key. The zeros tie, and so do all NaNs, which are largest.
template <class Bits, bool IsFloat>
struct Keys {
  using Element = Bits;
  using Key = std::conditional_t<sizeof(Bits) == 8, std::uint64_t, std::uint32_t>;
  using Signed = std::make_signed_t<Key>;
  static constexpr Key sign = Key{1} << ((8 * sizeof(Bits)) - 1);

  Keys(DType dtype, bool descending) : flip(descending ? ~Key{0} : 0) {
    if (IsFloat) {
      Bits bits = 0;
      store_scalar(std::numeric_limits<double>::infinity(), reinterpret_cast<std::byte*>(&bits),
                   dtype);
      infinity = bits;
    } else if (!is_unsigned(dtype)) {
      flip ^= sign;
    }
  }

  Key operator()(Key bits) const {
    if constexpr (!IsFloat) return bits ^ flip;
    const Key size = bits & (sign - 1);
    const Key negative = (bits & sign) != 0 ? ~Key{0} : 0;
    const Key nan = static_cast<Signed>(size) > infinity ? sign + (sign - 1) : 0;
    return ((sign + ((size ^ negative) - negative)) | nan) ^ flip;
  }

  Key flip;
  Signed infinity = 0;
};

using Position = std::uint32_t;

/// Keys, with the positions of their elements.
template <class Key>
struct Items {
  /// The bytes that two lists of `count` items take.
  static std::int64_t pair_bytes(std::int64_t count) {
    return 2 * count * (sizeof(Key) + sizeof(Position));
  }
  static std::pair<Items, Items> pair_at(void* memory, std::int64_t count) {
    auto* const keys = static_cast<Key*>(memory);
    auto* const positions = reinterpret_cast<Position*>(keys + (2 * count));
    return {{keys, positions}, {keys + count, positions + count}};
  }

  void put(std::int64_t i, Key key, std::int64_t position) const {
    keys[i] = key;
    positions[i] = static_cast<Position>(position);
  }

  Key* keys;
  Position* positions;
};

/// Calls `body(part, range)` for each of the parts of `count` items.
template <class Body>
void for_each_part(std::int64_t count, std::int64_t parts, const Body& body) {
  if (parts == 1) return body(0, Range{0, count});
  parallel_for(parts, [&](std::int64_t part) { body(part, part_of(count, part, parts)); });
}

/// The most threads that share one row.
constexpr std::int64_t most_row_parts = 32;

/// A stable sort, from the lowest byte of the keys up. It may swap the two lists.
template <class Key>
void radix_sort(Items<Key>& items, Items<Key>& spare, std::int64_t count, std::int64_t parts) {
  constexpr int digits = 256;
  // It sorts the keys' distances from the least of them, by only the bits in which those differ.
  std::array<Key, most_row_parts> lows;
  std::array<Key, most_row_parts> highs;
  std::array<Key, most_row_parts> differences;
  for_each_part(count, parts, [&, keys = items.keys](std::int64_t part, Range own) {
    Key low = keys[0];
    Key high = keys[0];
    Key different = 0;
    for (std::int64_t i = own.first; i < own.last; ++i) {
      low = std::min(low, keys[i]);
      high = std::max(high, keys[i]);
      different |= keys[i] ^ keys[0];
    }
    lows[part] = low;
    highs[part] = high;
    differences[part] = different;
  });
  const Key least = *std::min_element(lows.begin(), lows.begin() + parts);
  const int end = std::bit_width(*std::max_element(highs.begin(), highs.begin() + parts) - least);
  const int start = std::countr_zero(
      std::reduce(differences.begin(), differences.begin() + parts, Key{0}, std::bit_or()));

  std::array<std::array<Position, digits>, most_row_parts> starts;
  for (int shift = start; shift < end; shift += 8) {
    const auto digit = [=](Key key) { return static_cast<std::uint8_t>((key - least) >> shift); };
    for_each_part(count, parts, [&, digit, from = items](std::int64_t part, Range own) {
      starts[part].fill(0);
      for (std::int64_t i = own.first; i < own.last; ++i) ++starts[part][digit(from.keys[i])];
    });
    Position next = 0;
    if (parts == 1)
      std::exclusive_scan(starts[0].begin(), starts[0].end(), starts[0].begin(), next);
    for (int i = 0; parts > 1 && i < digits; ++i) {
      for (std::int64_t part = 0; part < parts; ++part)
        next += std::exchange(starts[part][i], next);
    }
    for_each_part(count, parts, [&, digit, from = items, to = spare](std::int64_t part, Range own) {
      for (std::int64_t i = own.first; i < own.last; ++i)
        to.put(starts[part][digit(from.keys[i])]++, from.keys[i], from.positions[i]);
    });
    std::swap(items, spare);
  }
}

template <class Key>
void sort_items(Items<Key>& items, Items<Key>& spare, std::int64_t count, std::int64_t parts = 1) {
  if (count > most_compared_items) return radix_sort(items, spare, count, parts);
  for (std::int64_t i = 0; i < count; ++i) {
    const Key key = items.keys[i];
    Key rank = 0;
    for (std::int64_t j = 0; j < i; ++j) rank += items.keys[j] <= key ? 1 : 0;
    for (std::int64_t j = i + 1; j < count; ++j) rank += items.keys[j] < key ? 1 : 0;
    spare.put(rank, key, items.positions[i]);
  }
  std::swap(items, spare);
}

template <class Keys>
class RowSorter {
 public:
  using Element = typename Keys::Element;
  using Key = typename Keys::Key;
  using List = Items<Key>;

  RowSorter(Keys key_of, const Lines& lines)
      : key_of_(key_of),
        rows_(lines.x.shape[0]),
        length_(lines.x.shape[1]),
        k_(lines.y.shape[1]),
        room_(std::min(length_, std::max(2 * k_, fewest_candidates))) {
    const std::int64_t threads = std::min<std::int64_t>(get_num_threads(), most_row_parts);
    // A part of a row must be long enough for top-k to discard most of it.
    const std::int64_t shortest_part = std::max(most_private_items / 2, 8 * k_);
    if (room_ > most_private_items) {
      parts_ = std::min(threads, ceil_div(length_, most_private_items / 4));
      shared_items_ = length_;
    } else if (rows_ < threads && length_ >= 2 * shortest_part) {
      parts_ = std::min(threads, length_ / shortest_part);
      shared_items_ = parts_ * k_;
    }
  }

  [[nodiscard]] std::int64_t scratch_bytes() const { return List::pair_bytes(shared_items_); }

  void run(const Element* x, std::int64_t* y, std::byte* scratch) const {
    if (shared_items_ > 0) {
      for (std::int64_t row = 0; row < rows_; ++row)
        share_row(x + (row * length_), y + (row * k_), scratch);
      return;
    }
    parallel_ranges(rows_, length_ + (sorting_cost * room_),
                    [&](std::int64_t first, std::int64_t last) {
                      void* const memory = private_memory();
                      for (std::int64_t row = first; row < last; ++row)
                        std::copy_n(select(x + (row * length_), {0, length_}, memory).positions, k_,
                                    y + (row * k_));
                    });
  }

 private:
  [[nodiscard]] void* private_memory() const {
    return thread_floats(List::pair_bytes(room_ + key_block) / sizeof(float));
  }

  void fill(const List& items, const Element* row, Range range) const {
    const Keys key_of = key_of_;
    for (std::int64_t i = 0; i < range.size(); ++i)
      items.put(i, key_of(row[range.first + i]), range.first + i);
  }

  /// The first k items of a range of a row, in order. Equal keys stay in the order of their
  /// positions throughout, so a later one never displaces an earlier one.
  List select(const Element* row, Range range, void* memory) const {
    const Keys key_of = key_of_;
    auto [items, spare] = List::pair_at(memory, room_ + key_block);
    fill(items, row, {range.first, range.first + room_});
    sort_items(items, spare, room_);
    std::int64_t count = k_;
    for (std::int64_t first = range.first + room_; first < range.last; first += key_block) {
      const std::int64_t size = std::min(key_block, range.last - first);
      const Key threshold = items.keys[k_ - 1];
      std::array<Key, key_block> keys;
      Key beats = 0;
      for (std::int64_t i = 0; i < size; ++i) {
        keys[i] = key_of(row[first + i]);
        beats |= keys[i] < threshold ? 1 : 0;
      }
      if (beats == 0) continue;
      for (std::int64_t i = 0; i < size; ++i) {
        items.put(count, keys[i], first + i);
        count += keys[i] < threshold ? 1 : 0;
      }
      if (count >= room_) sort_items(items, spare, std::exchange(count, k_));
    }
    if (count > k_) sort_items(items, spare, count);
    return items;
  }

  /// All threads work on one row. They sort all of it, or else the best k of each one's part.
  void share_row(const Element* row, std::int64_t* y, std::byte* scratch) const {
    std::pair<List, List> lists = List::pair_at(scratch, shared_items_);
    List& items = lists.first;
    const bool sorts_all = shared_items_ == length_;
    for_each_part(length_, parts_, [&](std::int64_t part, Range own) {
      if (sorts_all) return fill({items.keys + own.first, items.positions + own.first}, row, own);
      const List best = select(row, own, private_memory());
      std::copy_n(best.keys, k_, items.keys + (part * k_));
      std::copy_n(best.positions, k_, items.positions + (part * k_));
    });
    sort_items(items, lists.second, shared_items_, shared_items_ > most_private_items ? parts_ : 1);
    parallel_ranges(k_, 1, [&](std::int64_t first, std::int64_t last) {
      std::copy(items.positions + first, items.positions + last, y + first);
    });
  }

  Keys key_of_;
  std::int64_t rows_;
  std::int64_t length_;
  std::int64_t k_;
  /// How many candidates are collected before they are sorted and cut to k.
  std::int64_t room_;
  /// Where threads share each row: how many do, and how many items they sort together.
  std::int64_t parts_ = 1;
  std::int64_t shared_items_ = 0;
};

template <class Bits, bool IsFloat>
void emit_sort(const Lines& lines, bool descending, Lowering& lowering) {
  const RowSorter<Keys<Bits, IsFloat>> sorter({lines.x.dtype, descending}, lines);
  const Operand scratch = lowering.scratch({sorter.scratch_bytes()}, DType::uint8);
  const auto run = [sorter, lines, scratch](Buffers buffers) {
    sorter.run(reinterpret_cast<const Bits*>(lines.x.address(buffers)),
               reinterpret_cast<std::int64_t*>(lines.y.address(buffers)), scratch.address(buffers));
  };
  lowering.emit(launch(run), {lines.x}, {scratch, lines.y});
}

}  // namespace

bool claims_sort(const Call& call) {
  return call.shape(0)[call.axis()] <= std::numeric_limits<Position>::max();
}

void lower_sort(const Call& call, Lowering& lowering) {
  const Lines lines = lines_as_rows(call, lowering);
  const bool descending = call.attr<bool>("descending");
  const auto emit = [&]<class Bits>(Bits) {
    if (is_floating(lines.x.dtype))
      return emit_sort<Bits, (sizeof(Bits) > 1)>(lines, descending, lowering);
    emit_sort<Bits, false>(lines, descending, lowering);
  };
  const std::size_t bytes = byte_size(lines.x.dtype);
  if (bytes == 1) return emit(std::uint8_t{});
  if (bytes == 2) return emit(std::uint16_t{});
  if (bytes == 4) return emit(std::uint32_t{});
  emit(std::uint64_t{});
}

}  // namespace plait::cpu
