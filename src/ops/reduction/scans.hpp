// What back ends need to know of cumulative ops.
#pragma once

#include "ops/records.hpp"

namespace plait {

/// (x; axis, reducer): a cumulative product, maximum or minimum.
extern const Op scan_op;

/// Whether x is a call of scan_op or of cumulative_sum_op.
bool is_scan(const Tensor& x);
Reducer reducer_of_scan(const Call& call);

}  // namespace plait
