#include "autograd/rules.hpp"

#include <algorithm>
#include <array>

#include "autograd/recompute.hpp"
#include "core/graph/identity.hpp"
#include "ops/eager_fusion.hpp"
#include "ops/records.hpp"
#include "plait/autograd.hpp"
#include "plait/elementwise.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

Tensors through_definition(const Call& call, const Tensor& dy) {
  const Node& node = call.output().node();
  const auto definition = [&](const Tensors& inputs) -> Tensors {
    return {node.op->decompose(
        Call(stand_in(node.op, node.type, node.device, inputs, node.attributes)))};
  };
  return gradients_through(definition, call, {dy});
}

/// Whether the rule is made of several ops, gives each input a gradient, and is light enough to
/// repeat what those gradients share.
bool gains_from_fusing(const Call& call) {
  static constexpr auto single = std::to_array<std::string_view>(
      {"add", "subtract", "multiply", "negative", "exp", "log", "relu", "relu_gradient"});
  static constexpr auto composite =
      std::to_array<std::string_view>({"clip", "hardtanh", "hardsigmoid", "softmax", "log_softmax",
                                       "layer_norm", "binary_cross_entropy"});
  const Op& op = *call.output().node().op;
  if (op.is_scalar())
    return op.scalar.derivative != nullptr && std::ranges::count(single, op.name) == 0;
  if (op.gradient == nullptr) return op.expand == nullptr || call.inputs().size() <= 2;
  if (&op == &reduce_op) return call.attr<Reducer>("reducer") != Reducer::sum;
  return std::ranges::count(composite, op.name) > 0 ||
         (op.name == "cross_entropy" && !call.needs(2));
}

/// (the node's inputs, its result, dy; its attributes, gradient_of). The last has the address of
/// the node's op, and the index of the input.
Tensor one_gradient(const Call& call) {
  const Shape& subject = call.ints("gradient_of");
  const auto* const op = reinterpret_cast<const Op*>(subject[0]);
  Tensors inputs = call.inputs();
  const Tensor dy = inputs.back();
  const Tensor y = inputs.end()[-2];
  inputs.resize(inputs.size() - 2);
  std::vector<bool> needed(inputs.size());
  needed[subject[1]] = true;
  const Tensor x = inputs[subject[1]];
  if (op->gradient == nullptr) {
    const GradMode recording(true);
    (inputs[subject[1]] = apply(identity_op, {x})).node().requires_grad = true;
  }
  // Without this call's two attributes.
  Attributes attributes = call.output().node().attributes;
  attributes.erase(attributes.end() - 2, attributes.end());
  const Tensor node = stand_in(op, y.node().type, y.device(), inputs, attributes);
  const Tensor gradient = rule_gradients(Call(node, &needed), dy)[subject[1]];
  // A rule reads the result through its node, which must not be computed again.
  Tensors given = call.inputs();
  Dag rule{given, {gradient}};
  rule.inputs.push_back(node);
  given.push_back(y);
  return fitted_to(x, replay(rule, given).front());
}

}  // namespace

Tensors rule_gradients(const Call& call, const Tensor& dy) {
  const Op& op = *call.output().node().op;
  if (op.gradient != nullptr) return op.gradient(call, dy);
  if (op.decompose == nullptr) fail("grad: \"{}\" has no gradient", op.name);
  return through_definition(call, dy);
}

Tensors fused_rule_gradients(const Call& call, const Tensor& dy) {
  const Node& node = call.output().node();
  if (is_grad_enabled() || (node.op->decompose == nullptr && node.op->gradient == nullptr) ||
      !gains_from_fusing(call))
    return rule_gradients(call, dy);
  Tensors operands = node.inputs;
  operands.insert(operands.end(), {call.output(), dy});
  const auto is_empty = [](const Tensor& x) { return x.size() == 0; };
  if (!runs_eagerly(operands) || std::ranges::any_of(operands, is_empty))
    return rule_gradients(call, dy);
  Tensors gradients(node.inputs.size());
  for (std::int64_t i = 0; i < std::ssize(gradients); ++i) {
    if (!call.needs(i)) continue;
    Attributes attributes = node.attributes;
    attributes.emplace_back("gradient_of", Shape{reinterpret_cast<std::intptr_t>(node.op), i});
    gradients[i] = apply_as_one(one_gradient, call.input(i).node().type, operands, attributes);
  }
  return gradients;
}

Tensor fitted_to(const Tensor& x, const Tensor& gradient) {
  if (x.node().type.kind == Type::Kind::sequence) return gradient;
  const Tensor summed =
      gradient.shape() == x.shape() ? gradient : sum_to_shape(gradient, x.shape());
  return astype(summed, x.dtype()).to(x.device());
}

}  // namespace plait
