// A trace computes on constants at once. In a file, a few nodes on constants can ask for any amount
// of memory and time, which loading it must not take.
#pragma once

#include <cstdint>

namespace plait {

/// While one lives, the graph of a Model that this thread records keeps its costly calls as nodes.
/// They are computed once, when the Model first runs.
class FoldingLimit {
 public:
  FoldingLimit();
  ~FoldingLimit();
  FoldingLimit(const FoldingLimit&) = delete;
  FoldingLimit& operator=(const FoldingLimit&) = delete;

  /// Whether a call on values at hand, of which the `largest` has so many elements, may run now. If
  /// so, it is counted.
  static bool admits(std::int64_t largest);

 private:
  FoldingLimit* outer_;
  std::int64_t elements_ = 0;
};

}  // namespace plait
