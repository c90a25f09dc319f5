// A training step casts and updates hundreds of variables, most in less time than a launch takes.
#include <algorithm>

#include "compiler/lowering/plan_builder.hpp"

namespace plait {
namespace {

/// Only such steps are batched: running others earlier might keep a large result alive for long.
bool maps_a_variable(const PlanStep& step, const Plan& plan) {
  const auto bytes_of = [&](int buffer) { return plan.buffers[buffer].bytes; };
  return std::ranges::any_of(step.reads, [&](int read) {
    return plan.buffers[read].kind == Buffer::Kind::variable &&
           std::ranges::all_of(step.writes,
                               [&](int written) { return bytes_of(written) <= bytes_of(read); });
  });
}

}  // namespace

void batch_steps(Plan& plan, const Target& target) {
  std::vector<PlanStep> steps;
  std::vector<std::size_t> batches;
  // For each buffer, the earliest position at which a step may read it, and may write it.
  std::vector<std::size_t> readable(plan.buffers.size());
  std::vector<std::size_t> writable(plan.buffers.size());
  for (PlanStep& step : plan.steps) {
    std::size_t earliest = 0;
    for (const int buffer : step.reads) earliest = std::max(earliest, readable[buffer]);
    for (const int buffer : step.writes) earliest = std::max(earliest, writable[buffer]);

    std::size_t place = steps.size();
    if (maps_a_variable(step, plan)) {
      const auto batch = std::find_if(
          std::ranges::lower_bound(batches, earliest), batches.end(),
          [&](std::size_t i) { return target.absorb(*steps[i].launch, *step.launch); });
      place = batch == batches.end() ? batches.emplace_back(place) : *batch;
    }
    for (const int buffer : step.reads) writable[buffer] = std::max(writable[buffer], place + 1);
    for (const int buffer : step.writes) readable[buffer] = writable[buffer] = place + 1;
    if (place == steps.size()) {
      steps.push_back(std::move(step));
    } else {
      std::ranges::copy(step.reads, std::back_inserter(steps[place].reads));
      std::ranges::copy(step.writes, std::back_inserter(steps[place].writes));
    }
  }
  plan.steps = std::move(steps);
}

}  // namespace plait
