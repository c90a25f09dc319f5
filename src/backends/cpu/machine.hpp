// What the operating system says of this computer.
#pragma once

#include "core/backend.hpp"

namespace plait::cpu {

inline constexpr int most_threads = 1024;

/// $PLAIT_NUM_THREADS, else the cores that the affinity mask and the cgroup quota allow.
int default_threads();

/// Settles which instruction set the kernels use, and describes the machine.
DeviceInfo open_machine();

}  // namespace plait::cpu
