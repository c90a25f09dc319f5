#include "train/loss_terms.hpp"

#include <ranges>

#include "core/graph/dag.hpp"
#include "ops/network/losses.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {

Tensor divisor_of(const Tensor& x) {
  const Node& node = x.node();
  if (node.op != &divide_op || x.size() != 1 || node.inputs[1].requires_grad()) return {};
  return reshape(node.inputs[1], Shape{});
}

Extent extent_of(const Tensor& score) {
  const auto ends_arithmetic = [](const Node& node) {
    return node.op == &mean_op || element_count(node.type.shape) != 1;
  };
  const Tensors arithmetic = topological_order({score}, ends_arithmetic);
  Extent extent;
  Tensor divisor;
  bool has_mean = false;
  bool has_sum = false;
  for (const Tensor& x : std::views::reverse(arithmetic)) {
    if (!extent.ignored) extent.ignored = ignored_label(x);
    if (!extent.count.defined()) extent.count = weight_of_labels(x);
    if (const Tensor found = divisor_of(x); found.defined() && !has_sum) divisor = found;
    has_mean |= x.node().op == &mean_op || reduction_of(x) == Reduction::mean;
    has_sum |= reduction_of(x) == Reduction::sum;
  }
  if (has_sum && !has_mean) {
    extent.count = divisor;
    extent.is_sum = !divisor.defined();
  }
  return extent;
}

}  // namespace plait
