#pragma once

#include "runtime/plan.hpp"

namespace plait {

/// Gives each temporary its offset in the arena, so that no two live buffers overlap.
void plan_arena(Plan& plan, const Limits& limits);

}  // namespace plait
