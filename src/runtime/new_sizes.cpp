#include "runtime/new_sizes.hpp"

namespace plait {
namespace {

/// Compiling the whole graph takes about as long as this many calls lose by running in segments.
constexpr int price_of_a_plan = 32;
/// A signature that follows itself is likely to stay, so three calls in a row pay that price.
constexpr int credit_for_a_repeat = price_of_a_plan / 2;

}  // namespace

const SegmentedProgram* NewSizes::segments_for(const Key& signature) {
  if (has_given_up_ || has_earned_a_plan(signature)) return nullptr;
  std::call_once(splitting_, [this] {
    if (const std::optional<Segments> found = split_at_repeats(graph_))
      segments_.emplace(graph_.inputs, *found);
  });
  if (!segments_) give_up();
  return segments_ ? &*segments_ : nullptr;
}

bool NewSizes::has_earned_a_plan(const Key& signature) {
  const std::scoped_lock lock(mutex_);
  const std::string previous = std::exchange(last_signature_, signature.str());
  if (previous.empty()) return true;
  std::shared_ptr<int> credit = credits_.find(signature);
  if (!credit) credit = credits_.insert(signature, std::make_shared<int>(0));
  *credit += previous == signature.str() ? credit_for_a_repeat : 1;
  if (*credit < price_of_a_plan) return false;
  // If its Plan is evicted, it has to earn another, so that a full cache cannot thrash.
  *credit = 0;
  return true;
}

}  // namespace plait
