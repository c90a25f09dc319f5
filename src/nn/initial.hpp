// Random initial weights.
#pragma once

#include "plait/tensor.hpp"

namespace plait::nn {

/// float32 numbers that are uniform between -bound and bound, on get_device(). They are the next
/// ones of the stream that seed() starts.
Tensor uniform_weights(const Shape& shape, double bound);

}  // namespace plait::nn
