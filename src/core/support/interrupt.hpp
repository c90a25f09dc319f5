// Polling for Ctrl-C, through the callback given to set_interrupt_check().
#pragma once

#include <chrono>

namespace plait {

/// A scope whose work may be aborted wherever it calls poll(). Scopes nest within a thread, and
/// each has its own timer, so short work is never interrupted.
class Interruptible {
 public:
  /// If not `allowed`, the work is never interrupted, not even in a nested scope.
  explicit Interruptible(bool allowed = true);
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  /// Runs the callback if the innermost scope's timer is due. Otherwise it takes a few nanoseconds.
  static void poll();

 private:
  Interruptible* outer_;
  bool allowed_;
  std::chrono::nanoseconds due_;
};

}  // namespace plait
