// Generates the source of a GPU program from a Kernel, with its launches and their arguments.
#pragma once

#include "backends/gpu/program.hpp"
#include "backends/gpu/schedule.hpp"

namespace plait::gpu {

Program generate(const BoundedKernel& kernel, const Dialect& dialect, const Machine& machine,
                 Fit fit = Fit::tailored);

}  // namespace plait::gpu
