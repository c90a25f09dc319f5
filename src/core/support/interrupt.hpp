// Where the check of set_interrupt_check() runs.
#pragma once

#include <chrono>

namespace plait {

/// Spans work that may be given up wherever it polls. Spans nest within a thread, and each has its
/// own clock, so work that is short is never interrupted.
class Interruptible {
 public:
  /// If not `allowed`, it is a shield: its work is never interrupted, not even in an inner span.
  explicit Interruptible(bool allowed = true);
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  /// Runs the check if this thread's innermost span is due for it. That takes a few nanoseconds.
  static void poll();

 private:
  Interruptible* outer_;
  bool allowed_;
  std::chrono::nanoseconds due_;
};

}  // namespace plait
