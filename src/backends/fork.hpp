// No GPU's driver survives fork(): the child lacks its threads, and would hang or be refused.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "compiler/target.hpp"

namespace plait {

/// Remembers the process that made it.
class ForkGuard {
 public:
  explicit ForkGuard(std::string device);
  /// Throws in a child of that process.
  void check() const;
  /// `executor`, with a check before each run: a run may ask nothing else of its Target.
  [[nodiscard]] std::unique_ptr<Executor> guard(std::unique_ptr<Executor> executor) const;

 private:
  std::string device_;
  int generation_;
};

/// What a Target holds of an open GPU. That takes time and memory, so a device that is only listed
/// is never opened.
template <class Opened>
class Lazy : public ForkGuard {
 public:
  using ForkGuard::ForkGuard;

  /// The first call makes it from `device`.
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
