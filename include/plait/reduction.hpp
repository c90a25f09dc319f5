// Reductions, scans and sorting. An empty list of axes means all axes.
#pragma once

#include <optional>

#include "plait/tensor.hpp"

namespace plait {

/// For readable calls: sum(x, axis, keepdims).
inline constexpr bool keepdims = true;

/// Bools and small integers give a 64-bit result. float16 and bfloat16 accumulate in float32.
Tensor sum(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
/// The product, with dtypes as in sum().
Tensor prod(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor mean(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
/// The variance. The sum of squared deviations is divided by their count minus `correction`, which
/// is 0 in NumPy and 1 in PyTorch.
Tensor var(const Tensor& x, const Ints& axes = {}, bool keepdims = false, double correction = 0);
/// The square root of var(). Python calls it `std`, a name that is taken in C++.
Tensor stddev(const Tensor& x, const Ints& axes = {}, bool keepdims = false, double correction = 0);
Tensor logsumexp(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
/// NaN propagates, and ties share the gradient. An empty maximum is the dtype's lowest value.
Tensor max(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
/// The counterpart of max().
Tensor min(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor any(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor all(const Tensor& x, const Ints& axes = {}, bool keepdims = false);

/// The int64 index of the first maximum. Without an axis, it indexes the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<int> axis = {}, bool keepdims = false);
/// As argmax(), for the first minimum.
Tensor argmin(const Tensor& x, std::optional<int> axis = {}, bool keepdims = false);

Tensor cumulative_sum(const Tensor& x, const Ints& axis = 0);
Tensor cumulative_prod(const Tensor& x, const Ints& axis = 0);
Tensor cumulative_max(const Tensor& x, const Ints& axis = 0);
Tensor cumulative_min(const Tensor& x, const Ints& axis = 0);

/// The indices that sort x along `axis`. The sort is stable, and treats NaN as the largest value.
Tensor argsort(const Tensor& x, int axis = -1, bool descending = false);
/// x, in the order of argsort().
Tensor sort(const Tensor& x, int axis = -1, bool descending = false);

struct TopK {
  Tensor values;
  Tensor indices;
};
/// The `k` largest or smallest elements along `axis`, the most extreme first.
TopK topk(const Tensor& x, const Ints& k, int axis = -1, bool largest = true);

}  // namespace plait
