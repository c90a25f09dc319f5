// Checks of indices that are made where the indices are: in a Plan, and on any device.
#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// take() along the first axis, where a negative index is out of range.
Tensor take_rows(const Tensor& table, const Tensor& indices);

/// The indices as int64. To compute that is an error unless each is from 0 to `count` - 1.
Tensor checked_indices(const Tensor& indices, std::int64_t count);

/// For a call of take() or take_along_axis(): whether a negative index counts from the end.
bool wraps_indices(const Call& call);

}  // namespace plait
