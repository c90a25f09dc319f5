// The CPU's one thread pool.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/layout.hpp"

namespace plait::cpu {

/// A callable that is borrowed, so that passing it allocates nothing.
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

/// Runs tasks 0 to `count` - 1, and then throws the first error that one threw. Each thread starts
/// on its own stretch of neighbouring tasks. If the pool is busy, the caller does them all.
void parallel_for(std::int64_t count, TaskRef task);

/// Calls `body(first, last)` on stretches of `count` items, each of which costs about as much as
/// reading `elements` floats.
template <class Body>
void parallel_stretches(std::int64_t count, std::int64_t elements, const Body& body) {
  // A microsecond or two: less is not worth the trip to another core.
  constexpr std::int64_t elements_in_a_task = 8192;
  const std::int64_t stretch = ceil_div(elements_in_a_task, std::max<std::int64_t>(elements, 1));
  parallel_for(ceil_div(count, stretch),
               [&](std::int64_t i) { body(i * stretch, std::min((i + 1) * stretch, count)); });
}

}  // namespace plait::cpu
