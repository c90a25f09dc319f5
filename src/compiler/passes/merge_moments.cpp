// The mean and the variance of a batch normally take one pass over it each, and the second waits
// for the first. Summing the differences from a pivot, and their squares, gives both in one pass.
#include "compiler/passes/passes.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// If `variance` is mean(square(x - m)), where m is the mean of x over the same axes, returns m.
Tensor centre_of(const Tensor& variance) {
  if (!is_op(variance, mean_op) || !is_op(input_of(variance, 0), square_op)) return {};
  const Tensor& difference = input_of(input_of(variance, 0), 0);
  if (!is_op(difference, subtract_op)) return {};
  const Tensor& centre = input_of(difference, 1);
  const bool matches = is_op(centre, mean_op) && Call(centre).axes() == Call(variance).axes() &&
                       same_node(input_of(centre, 0), input_of(difference, 0));
  return matches ? centre : Tensor();
}

/// Reductions over the last axes are skipped: their rows stay in registers for both passes.
bool is_over_the_batch(const Tensor& centre) {
  const Shape axes = Call(centre).axes();
  return centre.dtype() == DType::float32 && input_of(centre, 0).size() > 0 &&
         std::ssize(axes) < centre.ndim() && axes.front() == 0;
}

/// The mean of the first samples. If those are 1 / n of the batch, its squared distance from the
/// batch's mean is at most n variances, whatever the outliers. So at most log2(n) bits cancel.
Tensor pivot_of(const Tensor& values, const Shape& axes) {
  constexpr std::int64_t n = 32;
  const Tensor first = slice(values, 0, ceil_div(values.shape(0), n), {.axes = 0});
  const Tensor estimate = mean(first, axes, keepdims);
  // An infinite mean must not become NaN.
  return where(isfinite(estimate), estimate, 0);
}

}  // namespace

Dag merge_moments(const Dag& graph) {
  NodeMap<Tensor> variances;
  for (const Tensor& x : topological_order(graph.roots())) {
    const Tensor centre = centre_of(x);
    if (centre.defined() && is_over_the_batch(centre)) variances[&centre.node()] = Tensor();
  }
  if (variances.empty()) return graph;
  return rewrite(graph, [&](const Tensor& x, const Tensor& original) -> Tensor {
    const Tensor centre = centre_of(original);
    if (centre.defined() && variances.contains(&centre.node())) return variances.at(&centre.node());
    if (!variances.contains(&original.node())) return {};
    const Shape axes = Call(x).axes();
    const Tensor& values = input_of(x, 0);
    const Tensor pivot = pivot_of(values, axes);
    const Tensor differences = values - pivot;
    const Tensor shift = mean(differences, axes, keepdims);
    variances[&original.node()] =
        maximum(mean(square(differences), axes, keepdims) - square(shift), 0);
    return pivot + shift;
  });
}

}  // namespace plait
