#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// (places; axis, size). For each of `size` positions along the axis, which of the int64 places
/// along that axis refers to it last, or -1 if none does. The places must be from 0 to `size` - 1.
extern const Op last_writers_op;

}  // namespace plait
