#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// (x; axis)
extern const Op log_softmax_op;

}  // namespace plait
