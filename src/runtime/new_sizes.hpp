// Decides how a Model serves a signature that it has no Plan for.
//
// One Plan for the whole graph is the fastest to run, and segments that share a block's Plan are
// the fastest to compile. So the first signature, and any that keeps coming back, is compiled
// whole. All others run in segments, if the graph repeats a block.
#pragma once

#include <atomic>
#include <mutex>

#include "runtime/cache.hpp"
#include "runtime/segmented_program.hpp"

namespace plait {

class NewSizes {
 public:
  explicit NewSizes(Dag graph) : graph_(std::move(graph)) {}

  /// Counts a call with this signature. Null if the whole graph should be compiled for it.
  const SegmentedProgram* segments_for(const Key& signature);
  /// Makes all further signatures compile whole.
  void give_up() { has_given_up_ = true; }

 private:
  static constexpr std::size_t most_counted_signatures = 1024;

  bool has_earned_a_plan(const Key& signature);

  Dag graph_;
  std::once_flag splitting_;
  std::optional<SegmentedProgram> segments_;
  std::atomic<bool> has_given_up_{false};

  std::mutex mutex_;
  /// Empty before the first call.
  std::string last_signature_;
  Cache<int> credits_{most_counted_signatures};
};

}  // namespace plait
