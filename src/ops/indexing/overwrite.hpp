// Writes at indices that may repeat, where the last one wins. The CPU just writes them in order.
#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// (places; axis, size). For each of `size` positions along the axis, which of the int64 places
/// along that axis refers to it last, or -1 if none does. The places must be from 0 to `size` - 1.
extern const Op last_writers_op;

/// (x, indices, updates; axis): put_along_axis(), where can_overwrite() holds.
extern const Op overwrite_op;
/// Whether the call is eager, on the CPU, and valid, and broadcasts neither x nor the indices'
/// axis.
bool can_overwrite(const Tensors& operands, int axis);

}  // namespace plait
