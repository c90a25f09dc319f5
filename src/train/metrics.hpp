// How a classifier is scored: its default loss, and the context of accuracy().
#pragma once

#include "core/graph/dag.hpp"

namespace plait {

/// The cross-entropy that suits the head of the outputs and the form of the targets. Throws where
/// they are not those of a classifier.
Tensor default_loss(const Tensor& outputs, const Tensor& targets);

/// Scoring calls accuracy() like any user's metric. While an AccuracyScope exists, accuracy() on
/// this thread skips the label `ignored`, and reports how many predictions it counted.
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
