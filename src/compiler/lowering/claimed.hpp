#pragma once

#include <unordered_map>

#include "compiler/target.hpp"

namespace plait {

/// Tells which nodes a Target lowers itself. Answers are cached: each may take a library search.
class ClaimedNodes {
 public:
  /// For a Plan that stores float32 as `precision`.
  ClaimedNodes(const Target& target, DType precision) : target_(target), precision_(precision) {}

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] DType precision() const { return precision_; }
  bool contains(const Tensor& x);

 private:
  const Target& target_;
  DType precision_;
  /// Keyed by id, since passes free nodes and addresses are reused.
  std::unordered_map<std::uint64_t, bool> known_;
};

}  // namespace plait
