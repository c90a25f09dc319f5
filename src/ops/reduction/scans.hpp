// What back ends need to know of cumulative ops.
#pragma once

#include "ops/records.hpp"

namespace plait {

/// (x; axis, reducer): a cumulative product, maximum or minimum.
extern const Op scan_op;

/// (terms, factors; axis), floats of one shape: y[i] = y[i - 1] · factors[i] + terms[i]. A factor
/// of zero starts afresh, even after an infinity. The gradients of scan_op are such scans.
extern const Op linear_scan_op;

/// Whether x is a call of one of those or of cumulative_sum_op.
bool is_scan(const Tensor& x);
/// A linear scan counts as a sum.
Reducer reducer_of_scan(const Call& call);

}  // namespace plait
