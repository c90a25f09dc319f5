// A whole back end for any GPU that has a Driver and a Dialect.
#pragma once

#include "backends/plugin.hpp"
#include "backends/portable/driver.hpp"

namespace plait::portable {

/// Whether $PLAIT_BASELINE asks that devices offer only what every one of their kind does.
bool keeps_to_baseline();

/// Appends their Targets, the best first, and numbers those. A device is opened by its first use.
void add_targets(std::vector<Adapter> adapters, Targets& targets);

}  // namespace plait::portable
