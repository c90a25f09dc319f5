#pragma once

#include "runtime/plan.hpp"

namespace plait {

/// Gives each temporary its offset, so that those that live at the same time do not overlap.
void plan_arena(Plan& plan, const Limits& limits);

}  // namespace plait
