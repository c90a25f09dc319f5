#include "compiler/arena.hpp"

#include <algorithm>

namespace plait {
namespace {

/// A temporary, and the first and the last step that touch it.
struct Lifetime {
  Buffer* buffer = nullptr;
  std::size_t first = 0;
  std::size_t last = 0;
};

std::vector<Lifetime> lifetimes_in(Plan& plan) {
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
  std::erase_if(lifetimes, [](const Lifetime& lifetime) {
    return lifetime.buffer == nullptr || lifetime.buffer->kind != Buffer::Kind::temporary;
  });
  return lifetimes;
}

}  // namespace

void plan_arena(Plan& plan, std::size_t alignment) {
  // The largest are placed first, each in the lowest gap that it fits.
  std::vector<Lifetime> waiting = lifetimes_in(plan);
  std::ranges::stable_sort(waiting, std::greater{},
                           [](const Lifetime& lifetime) { return lifetime.buffer->bytes; });
  const auto offset_of = [](const Lifetime& lifetime) { return lifetime.buffer->offset; };
  std::vector<Lifetime> placed;
  for (const Lifetime& next : waiting) {
    std::size_t offset = 0;
    for (const Lifetime& other : placed) {
      if (other.last < next.first || next.last < other.first) continue;
      if (offset + next.buffer->bytes <= other.buffer->offset) break;
      offset = std::max<std::size_t>(
          offset, round_up(other.buffer->offset + other.buffer->bytes, alignment));
    }
    next.buffer->offset = offset;
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offset_of), next);
    plan.arena_bytes = std::max(plan.arena_bytes, offset + next.buffer->bytes);
  }
}

}  // namespace plait
