// Ops that combine or order the elements along axes. An empty list of axes means all of them.
#pragma once

#include <optional>

#include "plait/tensor.hpp"

namespace plait {

/// For readable calls: sum(x, axis, keepdims).
inline constexpr bool keepdims = true;

/// Sums and products of bools and narrow integers are 64 bits wide. Halves accumulate in float32.
Tensor sum(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor prod(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor mean(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
/// The squared deviations are divided by their count less `correction`: 0 as in NumPy, and 1 as in
/// PyTorch. Python calls the second `std`, a name that C++ has taken.
Tensor var(const Tensor& x, const Ints& axes = {}, bool keepdims = false, double correction = 0);
Tensor stddev(const Tensor& x, const Ints& axes = {}, bool keepdims = false, double correction = 0);
Tensor logsumexp(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
/// NaN wins, and ties share the gradient. The maximum of nothing is the dtype's lowest value.
Tensor max(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor min(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor any(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor all(const Tensor& x, const Ints& axes = {}, bool keepdims = false);

/// The int64 index of the first extreme; in the flattened tensor if there is no axis.
Tensor argmax(const Tensor& x, std::optional<int> axis = {}, bool keepdims = false);
Tensor argmin(const Tensor& x, std::optional<int> axis = {}, bool keepdims = false);

Tensor cumulative_sum(const Tensor& x, const Ints& axis = 0);
Tensor cumulative_prod(const Tensor& x, const Ints& axis = 0);
Tensor cumulative_max(const Tensor& x, const Ints& axis = 0);
Tensor cumulative_min(const Tensor& x, const Ints& axis = 0);

/// Sorting is stable, and counts NaN as the largest value.
Tensor argsort(const Tensor& x, int axis = -1, bool descending = false);
Tensor sort(const Tensor& x, int axis = -1, bool descending = false);

struct TopK {
  Tensor values;
  Tensor indices;
};
/// The `k` largest or smallest elements along `axis`, the most extreme first.
TopK topk(const Tensor& x, const Ints& k, int axis = -1, bool largest = true);

}  // namespace plait
