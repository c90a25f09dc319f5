// A training step casts and updates hundreds of variables, most in less time than a launch takes.
#pragma once

#include "runtime/plan.hpp"

namespace plait {

/// Merges each element-wise step on a variable into an earlier step, where dependencies allow it
/// and the target can launch both at once. It must run before the arena is planned.
void batch_steps(Plan& plan, const Target& target);

}  // namespace plait
