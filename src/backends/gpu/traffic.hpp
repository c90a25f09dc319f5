// Rearrangements of a large kernel that reduce memory traffic.
#pragma once

#include "backends/gpu/program.hpp"

namespace plait::gpu {

/// Gives each thread a few pixels, in a large map over [pixels, channels] that loads several values
/// for each channel, as a batch norm does. A thread then loads and combines those values once.
/// Otherwise that would take longer than loading the pixels.
BoundedKernel hoist_channels(BoundedKernel kernel);

/// Reverses the direction of a large reduction over outer axes. The far end is what the previous
/// launch left in the cache, and the near end is what the next launch starts with.
BoundedKernel sum_backwards(BoundedKernel kernel);

}  // namespace plait::gpu
