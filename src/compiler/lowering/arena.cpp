// Memory planning: where each temporary lies in the arena.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "compiler/lowering/plan_builder.hpp"

namespace plait {
namespace {

/// A temporary, and the first and the last step that touch it.
struct Lifetime {
  Buffer* buffer = nullptr;
  std::size_t first = 0;
  std::size_t last = 0;

  [[nodiscard]] std::size_t bytes() const { return buffer->bytes; }
};

/// In-place results, each with the buffer whose memory it reuses.
using Aliases = std::vector<std::pair<Buffer*, Buffer*>>;

/// An in-place result shares its input's buffer, so it extends that buffer's lifetime.
std::vector<Lifetime> lifetimes_in(Plan& plan, Aliases& aliases) {
  std::vector<Lifetime> lifetimes(plan.buffers.size());
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    for (const auto* touched : {&plan.steps[step].reads, &plan.steps[step].writes}) {
      for (const int buffer : *touched) {
        Lifetime& lifetime = lifetimes[buffer];
        lifetime = {&plan.buffers[buffer], lifetime.buffer != nullptr ? lifetime.first : step,
                    step};
      }
    }
  }
  const auto is_temporary = [](const Lifetime& lifetime) {
    return lifetime.buffer != nullptr && lifetime.buffer->kind == Buffer::Kind::temporary;
  };
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    for (const int buffer : plan.steps[step].overwritable) {
      Lifetime& read = lifetimes[buffer];
      Lifetime& written = lifetimes[plan.steps[step].writes.front()];
      if (!is_temporary(read) || !is_temporary(written) || read.last != step ||
          written.first != step || read.bytes() != written.bytes())
        continue;
      aliases.emplace_back(written.buffer, read.buffer);
      written = {std::exchange(read.buffer, nullptr), read.first, written.last};
    }
  }
  std::erase_if(lifetimes, std::not_fn(is_temporary));
  return lifetimes;
}

/// Every tensor is divided among the threads in the same way. So if buffers of similar size are
/// centred in one slot, a thread writes the cache lines that it used last, and need not take them
/// from another core.
void place_in_slots(std::vector<Lifetime> waiting, std::size_t alignment, Plan& plan) {
  constexpr double classes_per_doubling = 2;
  struct Slot {
    std::vector<Buffer*> buffers{};
    std::size_t bytes = 0;
  };
  struct SizeClass {
    std::vector<Slot> slots;
    /// For each slot, the last step that uses it, negated to put the latest first, and its index.
    std::set<std::pair<std::int64_t, std::size_t>> by_last_use;
  };
  std::map<long, SizeClass> classes;
  std::ranges::stable_sort(waiting, {}, &Lifetime::first);
  for (const auto& [buffer, first, last] : waiting) {
    auto& [slots, by_last_use] =
        classes[std::lround(classes_per_doubling * std::log2(buffer->bytes + 1))];
    // The most recently used slot is the likeliest to be in the cache.
    const auto idle = by_last_use.lower_bound({1 - static_cast<std::int64_t>(first), 0});
    const std::size_t index =
        idle != by_last_use.end() ? by_last_use.extract(idle).value().second : slots.size();
    Slot& slot = index < slots.size() ? slots[index] : slots.emplace_back();
    slot.buffers.push_back(buffer);
    slot.bytes = std::max(slot.bytes, buffer->bytes);
    by_last_use.emplace(-static_cast<std::int64_t>(last), index);
  }
  for (const auto& [size, size_class] : classes) {
    for (const Slot& slot : size_class.slots) {
      const std::size_t start = round_up(plan.arena_bytes, alignment);
      for (Buffer* buffer : slot.buffers)
        buffer->offset = start + ((slot.bytes - buffer->bytes) / 2 / alignment * alignment);
      plan.arena_bytes = start + slot.bytes;
    }
  }
}

/// Places the largest buffers first, each in the lowest gap that it fits.
void pack(std::vector<Lifetime> waiting, std::size_t alignment, Plan& plan) {
  std::ranges::stable_sort(waiting, std::greater{}, &Lifetime::bytes);
  const auto offset_of = [](const Lifetime& lifetime) { return lifetime.buffer->offset; };
  std::vector<Lifetime> placed;
  for (const Lifetime& next : waiting) {
    std::size_t offset = 0;
    for (const Lifetime& other : placed) {
      if (other.last < next.first || next.last < other.first) continue;
      if (offset + next.bytes() <= other.buffer->offset) break;
      offset =
          std::max<std::size_t>(offset, round_up(other.buffer->offset + other.bytes(), alignment));
    }
    next.buffer->offset = offset;
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offset_of), next);
    plan.arena_bytes = std::max(plan.arena_bytes, offset + next.bytes());
  }
}

/// The step at which the most memory is in use.
std::size_t peak_step(const std::vector<Lifetime>& lifetimes) {
  std::map<std::size_t, std::int64_t> changes;
  for (const auto& [buffer, first, last] : lifetimes) {
    changes[first] += static_cast<std::int64_t>(buffer->bytes);
    changes[last + 1] -= static_cast<std::int64_t>(buffer->bytes);
  }
  std::int64_t bytes = 0;
  std::pair<std::int64_t, std::size_t> peak;
  for (const auto& [step, change] : changes) peak = std::max(peak, {bytes += change, step});
  return peak.second;
}

/// Activations take the most memory before the first gradient is written, and are freed as the
/// gradients are computed. So some of them borrow the gradients' memory, and leave `waiting`.
void borrow_variables(std::vector<Lifetime>& waiting, std::size_t alignment, Plan& plan) {
  struct Lender {
    int buffer;
    std::size_t written_at;
    std::size_t used = 0;
  };
  std::vector<Lender> lenders;
  std::vector<bool> touched(plan.buffers.size());
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    for (const int buffer : plan.steps[step].reads) touched[buffer] = true;
    for (const int buffer : plan.steps[step].writes) {
      if (!touched[buffer] && plan.buffers[buffer].kind == Buffer::Kind::variable)
        lenders.push_back({buffer, step});
      touched[buffer] = true;
    }
  }
  if (lenders.empty()) return;

  const std::size_t peak = peak_step(waiting);
  std::ranges::stable_sort(waiting, std::greater{}, &Lifetime::bytes);
  for (const Lifetime& borrower : waiting) {
    if (borrower.first > peak || borrower.last < peak) continue;
    const auto lender = std::ranges::find_if(lenders, [&](const Lender& each) {
      return each.written_at > borrower.last &&
             each.used + borrower.bytes() <= plan.buffers[each.buffer].bytes;
    });
    if (lender == lenders.end()) continue;
    borrower.buffer->lender = lender->buffer;
    borrower.buffer->offset = lender->used;
    lender->used += round_up(borrower.bytes(), alignment);
  }
  std::erase_if(waiting, [](const Lifetime& each) { return each.buffer->lender.has_value(); });
}

/// Each size fits its type, but a file's shapes can make their sum wrap around to a small arena.
void require_addressable(const std::vector<Lifetime>& lifetimes) {
  constexpr std::size_t most_bytes = std::numeric_limits<std::int64_t>::max() / 2;
  std::size_t total = 0;
  for (const Lifetime& lifetime : lifetimes) {
    total += lifetime.bytes();
    if (total > most_bytes) fail("the intermediate results are too large: over {} bytes", total);
  }
}

}  // namespace

void plan_arena(Plan& plan, const Limits& limits) {
  Aliases aliases;
  std::vector<Lifetime> all = lifetimes_in(plan, aliases);
  require_addressable(all);
  // A buffer counts as small if `many` of its size fit in the largest.
  constexpr std::size_t many = 16;
  // Smaller buffers are kept no longer than one of this size.
  constexpr std::size_t smallest = 64 << 10;
  std::size_t largest = 0;
  for (const Lifetime& lifetime : all) largest = std::max(largest, lifetime.bytes());
  for (Lifetime& lifetime : all) {
    if (!plan.assigned.empty() && many * lifetime.bytes() <= largest)
      lifetime.last += limits.overlapping_steps;
    if (plan.assigned.empty())
      lifetime.last += limits.overlapping_bytes / std::max<std::size_t>(lifetime.bytes(), smallest);
  }
  if (limits.lends_variables) borrow_variables(all, limits.alignment, plan);
  const auto small = std::ranges::stable_partition(
      all, [&](const Lifetime& lifetime) { return lifetime.bytes() >= limits.cached_bytes; });
  pack({all.begin(), small.begin()}, limits.alignment, plan);
  place_in_slots({small.begin(), small.end()}, limits.alignment, plan);
  for (const auto& [alias, first] : aliases) alias->offset = first->offset;
}

}  // namespace plait
