// Random numbers in a Plan. The host draws the keys, and they are the Plan's last input.
#pragma once

#include "core/graph/dag.hpp"

namespace plait {

/// Makes the graph take its random keys, if any, from one more input. Returns how many it has.
std::size_t hoist_draws(Dag& graph);

/// Draws the value of that input for one run.
Tensor draw_keys(std::size_t count);

}  // namespace plait
