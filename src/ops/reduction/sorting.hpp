// What back ends need to know of sorting.
#pragma once

#include "core/graph/op.hpp"

namespace plait {

/// (x; axis, descending, k): the first k indices of argsort_op, which has the same attributes
/// but k.
extern const Op topk_op;

/// Whether x is a call of argsort_op or of topk_op.
bool is_sort(const Tensor& x);

}  // namespace plait
