// The steps of a Plan, and running them.
#pragma once

#include "backends/portable/context.hpp"
#include "runtime/plan.hpp"

namespace plait::portable {

/// Generates a program. If `may_move_vectors`, its buffers will be aligned for vector accesses.
using Generate = std::function<gpu::Program(bool may_move_vectors)>;

std::unique_ptr<Launch> make_launch(Generate generate);
std::unique_ptr<Executor> make_executor(Context& context, const Plan& plan);

}  // namespace plait::portable
