// Rearrangements of a large kernel that spare the caches.
#pragma once

#include "backends/gpu/program.hpp"

namespace plait::gpu {

/// For a large map over [pixels, channels] that loads several values for each channel, as a batch
/// norm does: the same, with a few pixels to each thread. It then loads and combines those values
/// once, which would else take longer than the pixels' own way from memory.
BoundedKernel hoist_channels(BoundedKernel kernel);

/// For a large reduction over outer axes: the same, from the far end. That is what the launch
/// before it left in the cache, and it leaves there what the next one starts with.
BoundedKernel sum_backwards(BoundedKernel kernel);

}  // namespace plait::gpu
