// Tracing evaluates ops on constants immediately. A few such nodes in a model file could demand any
// amount of memory and time, so loading a file limits this constant folding.
#pragma once

#include <cstdint>

namespace plait {

/// In its scope, expensive ops on constants are recorded into the Model's graph instead of folded.
/// They are computed once, when the Model first runs.
class FoldingLimit {
 public:
  FoldingLimit();
  ~FoldingLimit();
  FoldingLimit(const FoldingLimit&) = delete;
  FoldingLimit& operator=(const FoldingLimit&) = delete;

  /// Whether an op on concrete values, whose largest tensor has `largest` elements, may run now. If
  /// so, it counts towards the limit.
  static bool admits(std::int64_t largest);

 private:
  FoldingLimit* outer_;
  std::int64_t elements_ = 0;
};

}  // namespace plait
