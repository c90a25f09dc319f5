// The CPU's one thread pool.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/tensor/layout.hpp"

namespace plait::cpu {

/// A non-owning reference to a callable, so that passing it allocates nothing.
class TaskRef {
 public:
  template <class Body>
  TaskRef(const Body& body)
      : body_(&body),
        call_([](const void* held, std::int64_t i) { (*static_cast<const Body*>(held))(i); }) {}

  void operator()(std::int64_t i) const { call_(body_, i); }

 private:
  const void* body_;
  void (*call_)(const void*, std::int64_t);
};

/// Runs tasks 0 to `count` - 1, until one throws or the caller is interrupted. Each thread starts
/// on its own range of neighbouring tasks. If the pool is busy, the caller does them all.
void parallel_for(std::int64_t count, TaskRef task);

struct Range {
  std::int64_t first = 0;
  std::int64_t last = 0;
  [[nodiscard]] std::int64_t size() const { return last - first; }
};

/// Part `i` of `count` items that are cut into nearly equal parts.
inline Range part_of(std::int64_t count, std::int64_t i, std::int64_t parts) {
  return {i * count / parts, (i + 1) * count / parts};
}

/// Calls `body(first, last)` on parts of `count` items. Each part has about `size` items or more.
/// Each thread starts on an equal share, so it gets the same rows of an image in every launch.
template <class Body>
void parallel_parts(std::int64_t count, std::int64_t size, const Body& body) {
  // This many parts balance threads that run at different speeds. More would only add overhead.
  constexpr std::int64_t most_for_a_thread = 32;
  const std::int64_t threads = get_num_threads();
  std::int64_t parts = std::min(ceil_div(count, size), most_for_a_thread * threads);
  if (parts > threads) parts -= parts % threads;
  parallel_for(parts, [&](std::int64_t i) {
    const Range own = part_of(count, i, parts);
    body(own.first, own.last);
  });
}

/// The same for items that each cost about as much as reading `elements` floats.
template <class Body>
void parallel_ranges(std::int64_t count, std::int64_t elements, const Body& body) {
  // A microsecond or two: less is not worth the trip to another core.
  constexpr std::int64_t elements_in_a_task = 8192;
  parallel_parts(count, ceil_div(elements_in_a_task, std::max<std::int64_t>(elements, 1)), body);
}

}  // namespace plait::cpu
