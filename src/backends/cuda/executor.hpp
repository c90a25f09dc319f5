#pragma once

#include "backends/cuda/context.hpp"
#include "runtime/plan.hpp"

namespace plait::cuda {

/// The executor's first run launches the steps one by one. The second autotunes them and captures a
/// CUDA graph, which that run and all later ones replay.
std::unique_ptr<Executor> make_executor(Context& context, const Plan& plan);

}  // namespace plait::cuda
