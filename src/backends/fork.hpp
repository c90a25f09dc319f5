// No GPU's driver survives fork(): the child lacks its threads, and would hang or be refused.
#pragma once

#include <string_view>

namespace plait {

/// Remembers the process that made it.
class ForkGuard {
 public:
  ForkGuard();
  /// Throws in a child of that process.
  void check(std::string_view device) const;

 private:
  int generation_;
};

}  // namespace plait
