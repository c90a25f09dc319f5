// What the losses share.
#pragma once

#include "plait/losses.hpp"

namespace plait {

Tensor reduced(const Tensor& losses, Reduction reduction);

}  // namespace plait
