// Prints a Kernel as the source of a GPU program.
#pragma once

#include "backends/gpu/program.hpp"
#include "backends/gpu/schedule.hpp"

namespace plait::gpu {

Program print(const BoundedKernel& kernel, const Dialect& dialect, const Machine& machine,
              Fit fit = Fit::tailored);

}  // namespace plait::gpu
