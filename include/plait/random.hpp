#pragma once

#include <cstdint>

namespace plait {

/// Restarts the process's random numbers, from which layers draw their initial weights. What
/// follows is the same on every device. A process starts as if seeded with 0.
void seed(std::uint64_t value);

}  // namespace plait
