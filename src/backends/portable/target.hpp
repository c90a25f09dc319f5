// A whole back end for any GPU that has a Driver and a Dialect.
#pragma once

#include "backends/plugin.hpp"
#include "backends/portable/driver.hpp"

namespace plait::portable {

/// Whether $PLAIT_BASELINE limits devices to the features that every device of their kind has.
bool keeps_to_baseline();

/// Appends the adapters' Targets, the best first, and numbers them. Each is opened on first use.
void add_targets(std::vector<Adapter> adapters, Targets& targets);

}  // namespace plait::portable
