// A hash table in one array. A vocabulary has up to a million entries, and std::unordered_map would
// spend most of the loading time on allocating a node for each.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace plait::tokenizing {

/// Maps any 64-bit key but the largest to a Value.
template <class Value>
class HashTable {
 public:
  HashTable() { reserve(1); }

  /// Null if `key` is absent.
  [[nodiscard]] const Value* find(std::uint64_t key) const {
    const Slot& slot = slots_[position_of(key)];
    return slot.key == key ? &slot.value : nullptr;
  }

  /// Inserts Value{} if `key` is absent. The reference is valid until the next insertion.
  Value& operator[](std::uint64_t key) {
    reserve(size_ + 1);
    Slot& slot = slots_[position_of(key)];
    size_ += slot.key == unused;
    slot.key = key;
    return slot.value;
  }

  void reserve(std::size_t count) {
    // Linear probing slows down sharply once a table is more than half full.
    if (2 * count <= slots_.size()) return;
    const std::vector<Slot> old =
        std::exchange(slots_, std::vector<Slot>(std::bit_ceil(2 * count)));
    shift_ = std::countl_zero(std::uint64_t{slots_.size() - 1});
    for (const Slot& slot : old) {
      if (slot.key != unused) slots_[position_of(slot.key)] = slot;
    }
  }

 private:
  static constexpr std::uint64_t unused = ~std::uint64_t{0};
  struct Slot {
    std::uint64_t key = unused;
    Value value{};
  };

  [[nodiscard]] std::size_t position_of(std::uint64_t key) const {
    // Fibonacci hashing: 2^64 over the golden ratio spreads neighbouring keys evenly.
    std::size_t position = (key * 0x9e3779b97f4a7c15) >> shift_;
    while (slots_[position].key != key && slots_[position].key != unused) {
      position = (position + 1) & (slots_.size() - 1);
    }
    return position;
  }

  std::vector<Slot> slots_;
  std::size_t size_ = 0;
  int shift_ = 0;
};

inline std::uint64_t pair_key(std::uint32_t first, std::uint32_t second) {
  return (std::uint64_t{first} << 32) | second;
}

}  // namespace plait::tokenizing
