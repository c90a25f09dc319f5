// Random numbers in a Plan. The host draws the keys, and they are the Plan's last input.
#pragma once

#include "core/graph/dag.hpp"

namespace plait {

/// Makes the graph take its keys from one more input, unless it has none. Returns how many it has.
std::size_t hoist_draws(Dag& graph);

/// That input, for one run.
Tensor draw_keys(std::size_t count);

}  // namespace plait
