#include "runtime/plan.hpp"

#include <algorithm>

namespace plait {

PlanInfo Plan::info() const {
  PlanInfo info{.launches = {}, .arena_bytes = arena_bytes};
  for (const PlanStep& step : steps)
    info.launches.push_back(
        {step.name, step.origin ? step.origin->name : "", step.shape, 0, device});
  for (const Buffer& buffer : buffers) {
    if (buffer.kind == Buffer::Kind::constant) info.weight_bytes += buffer.bytes;
  }
  return info;
}

void append(PlanInfo& total, const PlanInfo& next) {
  std::ranges::copy(next.launches, std::back_inserter(total.launches));
  total.arena_bytes = std::max(total.arena_bytes, next.arena_bytes);
  total.weight_bytes += next.weight_bytes;
}

}  // namespace plait
