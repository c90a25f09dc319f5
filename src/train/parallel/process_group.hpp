// The processes that share some work: all ranks, or this process alone.
#pragma once

#include "train/scoring.hpp"

namespace plait {

class ProcessGroup {
 public:
  explicit ProcessGroup(bool of_all_ranks);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] bool leads() const { return rank_ == 0; }
  /// This rank's contiguous part of `all`. The parts differ in size by at most one, and the
  /// leader's is the largest.
  [[nodiscard]] Dataset::Indices part_of(Dataset::Indices all) const;
  [[nodiscard]] std::int64_t part_of(std::int64_t count) const;

  // The rest are collectives, which all ranks of the group must call.
  [[nodiscard]] bool any(bool own) const;
  /// Takes the scores' `names`, since a rank that has seen no examples has none in its Totals.
  [[nodiscard]] Totals sum(Totals own, const std::vector<std::string>& names) const;
  [[nodiscard]] TensorMap from_leader(const TensorMap& tensors) const;
  void copy_leaders_buffers(const nn::Module& model) const;

 private:
  [[nodiscard]] std::int64_t start_of(int rank, std::int64_t count) const;

  int rank_;
  int size_;
};

}  // namespace plait
