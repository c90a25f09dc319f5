// The processes that share some work: all ranks, or this process alone.
#pragma once

#include "train/scoring.hpp"

namespace plait {

class ProcessGroup {
 public:
  explicit ProcessGroup(bool of_all_ranks);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] bool leads() const { return rank_ == 0; }
  /// This member's stretch of `all`. Their sizes differ by one at most, and the leader's is
  /// largest.
  [[nodiscard]] Dataset::Indices part_of(Dataset::Indices all) const;
  [[nodiscard]] std::int64_t part_of(std::int64_t count) const;

  // All members call these.
  [[nodiscard]] bool any(bool own) const;
  /// A member that has seen no examples need not know the `names` of the scores.
  [[nodiscard]] Totals sum(Totals own, const std::vector<std::string>& names) const;
  [[nodiscard]] TensorMap from_leader(const TensorMap& tensors) const;
  void copy_leaders_buffers(const nn::Module& model) const;

 private:
  [[nodiscard]] std::int64_t start_of(int rank, std::int64_t count) const;

  int rank_;
  int size_;
};

}  // namespace plait
