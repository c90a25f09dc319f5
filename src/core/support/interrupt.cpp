#include "core/support/interrupt.hpp"

#include <atomic>
#include <ctime>
#include <utility>

#include "plait/interrupt.hpp"

namespace plait {
namespace {

/// Too short for a user to notice, yet long compared with a check that waits for Python's GIL.
constexpr std::chrono::milliseconds period{100};

std::atomic<void (*)()> interrupt_check{nullptr};
thread_local Interruptible* innermost = nullptr;

/// A coarse clock, which is cheap enough to read before every launch and task.
std::chrono::nanoseconds rough_time() {
  timespec now{};
#ifdef __APPLE__
  clock_gettime(CLOCK_MONOTONIC_RAW_APPROX, &now);
#else
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#endif
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

Interruptible::Interruptible(bool allowed)
    : outer_(std::exchange(innermost, this)),
      allowed_(allowed && (outer_ == nullptr || outer_->allowed_)),
      due_(rough_time() + period) {}

Interruptible::~Interruptible() { innermost = outer_; }

void Interruptible::poll() {
  Interruptible* const span = innermost;
  if (span == nullptr || !span->allowed_ || rough_time() < span->due_) return;
  if (const auto check = interrupt_check.load()) check();
  span->due_ = rough_time() + period;
}

}  // namespace plait
