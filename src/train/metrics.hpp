// The context that scoring passes to accuracy(), which it calls like any of a user's metrics.
#pragma once

#include "core/graph/dag.hpp"

namespace plait {

/// While an AccuracyScope exists, accuracy() on this thread skips the label `ignored`, and reports
/// how many predictions it counted.
class AccuracyScope {
 public:
  explicit AccuracyScope(std::optional<std::int64_t> label);
  ~AccuracyScope();
  AccuracyScope(const AccuracyScope&) = delete;
  AccuracyScope& operator=(const AccuracyScope&) = delete;

  const std::optional<std::int64_t> ignored;
  /// A count from any other trace could not be read.
  const Trace* const trace = Trace::current();
  /// The number of predictions counted. Undefined until accuracy() is called.
  Tensor count;

 private:
  AccuracyScope* outer_;
};

}  // namespace plait
