// No GPU's driver survives fork(): the child lacks its threads, and would hang or be refused.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "compiler/target.hpp"

namespace plait {

/// Remembers the process that created it.
class ForkGuard {
 public:
  explicit ForkGuard(std::string device);
  /// Throws in a child of that process.
  void check() const;
  /// Wraps `executor` with a check before each run, since a run may never call its Target.
  [[nodiscard]] std::unique_ptr<Executor> guard(std::unique_ptr<Executor> executor) const;

 private:
  std::string device_;
  int generation_;
};

/// The state of an open GPU, created on first use. Opening takes time and memory, so a device that
/// is only listed is never opened.
template <class Opened>
class Lazy : public ForkGuard {
 public:
  using ForkGuard::ForkGuard;

  /// The first call constructs the state from `device`.
  template <class Source>
  Opened& open(const Source& device) const {
    check();
    const std::scoped_lock lock(mutex_);
    return opened_ ? *opened_ : opened_.emplace(device);
  }

 private:
  mutable std::mutex mutex_;
  mutable std::optional<Opened> opened_;
};

}  // namespace plait
