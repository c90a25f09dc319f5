// The implementation of DetectAnomaly, which reports the first op that makes a NaN or an infinity.
#pragma once

#include "core/graph/node.hpp"

namespace plait {

bool is_detecting_anomalies();

/// Throws if `result`, which was just computed, has a NaN or an infinity that no input had.
void check_for_anomaly(const Tensor& result);

/// In its scope, anomalies on this thread are reported as part of the gradient of `op`.
class BackwardScope {
 public:
  explicit BackwardScope(const Op& op);
  ~BackwardScope();
  BackwardScope(const BackwardScope&) = delete;
  BackwardScope& operator=(const BackwardScope&) = delete;

 private:
  const Op* outer_;
};

}  // namespace plait
