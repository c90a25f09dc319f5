#include "backends/cuda/branches.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

namespace plait::cuda {
namespace {

class StepSet {
 public:
  explicit StepSet(std::size_t steps) : words_((steps / bits) + 1) {}

  [[nodiscard]] bool contains(std::size_t step) const {
    return (words_[step / bits] >> (step % bits) & 1U) != 0;
  }
  /// Adds a step, and the set of the steps that it waits for.
  void add(std::size_t step, const StepSet& earlier) {
    for (std::size_t i = 0; i < earlier.words_.size(); ++i) words_[i] |= earlier.words_[i];
    words_[step / bits] |= std::uint64_t{1} << (step % bits);
  }

 private:
  static constexpr std::size_t bits = 64;
  std::vector<std::uint64_t> words_;
};

}  // namespace

std::vector<Branch> find_branches(const Plan& plan, std::span<std::byte* const> places,
                                  const std::vector<bool>& needs_workspace) {
  const auto overlap = [&](const std::vector<int>& some, const std::vector<int>& others) {
    return std::ranges::find_first_of(some, others, [&](int a, int b) {
             return places[a] < places[b] + plan.buffers[b].bytes &&
                    places[b] < places[a] + plan.buffers[a].bytes;
           }) != some.end();
  };
  std::vector<Branch> branches(plan.steps.size());
  std::vector<StepSet> ended;
  // For each workspace, one more than the index of its last user.
  std::array<std::size_t, workspaces> busy_for{};
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const PlanStep& step = plan.steps[i];
    StepSet& known = ended.emplace_back(i);
    const auto await = [&](std::size_t other) {
      known.add(other, ended[other]);
      branches[i].after.push_back(other);
    };
    for (std::size_t j = i; j-- > 0;) {
      const PlanStep& other = plan.steps[j];
      const bool are_disjoint =
          step.fills_a_part && other.fills_a_part && step.writes == other.writes;
      if (!known.contains(j) &&
          (overlap(step.reads, other.writes) || overlap(step.writes, other.reads) ||
           (!are_disjoint && overlap(step.writes, other.writes))))
        await(j);
    }
    if (!needs_workspace[i]) continue;
    auto* chosen = std::ranges::find_if(
        busy_for, [&](std::size_t steps) { return steps == 0 || known.contains(steps - 1); });
    if (chosen == busy_for.end()) await(*(chosen = std::ranges::min_element(busy_for)) - 1);
    *chosen = i + 1;
    branches[i].workspace = chosen - busy_for.begin();
  }
  return branches;
}

}  // namespace plait::cuda
