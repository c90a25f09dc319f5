// Gradients on dynamic sizes. grad() needs sizes, and a file may leave even ranks unknown. This is
// the same reverse walk, for the ops whose gradients can be written without sizes.
#include <ranges>

#include "core/graph/dag.hpp"
#include "core/support/names.hpp"
#include "core/tensor/sequence.hpp"
#include "formats/tensorflow/export/foreign.hpp"
#include "ops/records.hpp"
#include "plait/autograd.hpp"
#include "plait/functional.hpp"

namespace plait::tensorflow {
namespace {

/// The gradient of a sum or a mean.
Tensor spread_out(const Call& call, const Tensor& dy) {
  const Tensor& x = call.input(0);
  const Tensor axes = vector_of(call, "axes");
  const Tensor kept = axes.size() == 0 || call.attr<bool>("keepdims") ? dy : expand_dims(dy, axes);
  Tensor whole = broadcast_to(kept, shape_of(x));
  if (call.output().node().op != &mean_op) return whole;
  return whole / astype(prod(axes.size() == 0 ? shape_of(x) : take(shape_of(x), axes)), x.dtype());
}

Tensors matmul_gradients(const Call& call, const Tensor& dy) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  if (has_rank(b, 1)) return {expand_dims(dy, -1) * b, expand_dims(dy, -1) * a};
  if (has_rank(a, 1))
    return {sum(b * expand_dims(dy, -2), -1), expand_dims(a, -1) * expand_dims(dy, -2)};
  return {matmul(dy, matrix_transpose(b)), matmul(matrix_transpose(a), dy)};
}

/// Empty for an op whose gradient needs sizes.
Tensors input_gradients(const Call& call, const Tensor& dy) {
  const Op& op = *call.output().node().op;
  const Tensor& x = call.input(0);
  if (op.is_scalar() || is_among(op.name, {"clip", "hardsigmoid"}) ||
      (is_among(op.name, {"softmax", "log_softmax"}) && is_ranked(x)))
    return op.gradient(call, dy);
  if (op.view == same_layout || is_among(op.name, {"copy", "broadcast_to"})) return {dy};
  if (is_among(op.name, {"reshape", "flatten", "squeeze", "expand_dims"}))
    return {reshape(dy, shape_of(x))};
  if (op.name == "transpose") return {reapply(call.output(), {dy})};
  if (&op == &matmul_op) return matmul_gradients(call, dy);
  const bool sums =
      &op == &mean_op || (&op == &reduce_op && call.attr<Reducer>("reducer") == Reducer::sum);
  return sums && call.inputs().size() == 1 ? Tensors{spread_out(call, dy)} : Tensors();
}

}  // namespace

Tensor gradients_without_sizes(const Call& call) {
  const Dag& body = *call.attr<std::shared_ptr<const Dag>>("body");
  Tensors inputs(call.inputs().begin(), call.inputs().begin() + std::ssize(body.inputs));
  const std::span xs = std::span(inputs).first(call.attr<std::size_t>("arguments"));
  const GradMode recording(true);
  for (Tensor& x : xs) {
    x = foreign("Identity", {x}, {}, {x.node().type});
    x.node().requires_grad = true;
  }
  const Tensors ys = replay(body, inputs);

  NodeMap<Tensor> totals;
  const auto add = [&](const Tensor& x, const Tensor& gradient) {
    const Tensor fitted = astype(sum_to_shape(gradient, shape_of(x)), x.dtype());
    Tensor& total = totals[&x.node()];
    total = total.defined() ? total + fitted : fitted;
  };
  for (std::size_t i = inputs.size() + ys.size(); const Tensor& y : ys) {
    const Tensor weight = call.optional_input(i++);
    add(y, weight.defined() ? broadcast_to(weight, shape_of(y)) : ones_like(y));
  }
  const std::uint64_t oldest = xs.front().node().id;
  const auto is_end = [&](const Node& node) {
    return node.id < oldest || node.op == &foreign_op || node.has_data();
  };
  const Tensors order = topological_order(ys, is_end);
  for (const Tensor& x : std::views::reverse(order)) {
    if (is_end(x.node()) || x.node().blocks_grad || !totals.contains(&x.node())) continue;
    // Gradients are not tracked through a sequence.
    if (std::ranges::any_of(x.node().inputs, is_sequence)) return {};
    std::vector<bool> needed;
    std::ranges::transform(x.node().inputs, std::back_inserter(needed), &Tensor::requires_grad);
    const OriginScope origin(x.node().origin);
    const Tensors gradients = input_gradients(Call(x, &needed), totals.at(&x.node()));
    if (gradients.empty()) return {};
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (needed[i] && gradients[i].defined()) add(x.node().inputs[i], gradients[i]);
    }
  }
  Tensors results;
  for (const Tensor& x : xs)
    results.push_back(totals.contains(&x.node()) ? totals.at(&x.node()) : zeros_like(x));
  return as_sequence(results);
}

}  // namespace plait::tensorflow
