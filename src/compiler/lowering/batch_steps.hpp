// A training step casts and updates hundreds of variables, most in less time than a launch takes.
#pragma once

#include "runtime/plan.hpp"

namespace plait {

/// Moves each step that maps a variable into an earlier one, where the order allows that and the
/// target can launch both at once. It comes before the arena is planned.
void batch_steps(Plan& plan, const Target& target);

}  // namespace plait
