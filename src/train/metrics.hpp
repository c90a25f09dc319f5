// What scoring needs of accuracy(), which it calls among a user's metrics.
#pragma once

#include "core/graph/dag.hpp"

namespace plait {

/// While one lives, accuracy() on this thread leaves out the label `ignored`, and tells its count.
class AccuracyScope {
 public:
  explicit AccuracyScope(std::optional<std::int64_t> label);
  ~AccuracyScope();
  AccuracyScope(const AccuracyScope&) = delete;
  AccuracyScope& operator=(const AccuracyScope&) = delete;

  const std::optional<std::int64_t> ignored;
  /// A count from any other could not be read.
  const Trace* const trace = Trace::current();
  /// Of the answers. Undefined until accuracy() is called.
  Tensor count;

 private:
  AccuracyScope* outer_;
};

}  // namespace plait
