// The steps of a Plan, and running them.
#pragma once

#include "backends/portable/context.hpp"
#include "runtime/plan.hpp"

namespace plait::portable {

/// Prints a program. One that may move vectors gets buffers that are aligned for those.
using Print = std::function<gpu::Program(bool may_move_vectors)>;

std::unique_ptr<Launch> make_launch(Print print);
/// See Target::call_host().
std::unique_ptr<Launch> make_host_launch(int buffer, std::function<void(Region)> work);
std::unique_ptr<Executor> make_executor(Context& context, const Plan& plan);

}  // namespace plait::portable
