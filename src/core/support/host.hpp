// Facts about the host machine.
#pragma once

#include <string>

namespace plait {

inline constexpr int most_threads = 1024;

/// $PLAIT_NUM_THREADS, else the cores that the affinity mask and the cgroup quota allow.
int default_threads();
/// Empty if it is not known.
std::string processor_name();

}  // namespace plait
