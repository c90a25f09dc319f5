#include "quantizer/activations.hpp"

#include <ranges>

#include "compiler/passes/pattern.hpp"
#include "core/support/names.hpp"
#include "ops/records.hpp"

namespace plait::quantizer {
namespace {

bool only_picks(const Tensor& x) {
  return x.node().is_recorded() &&
         (x.node().op->view == same_layout ||
          is_among(x.node().op->name,
                   {"max_pool", "reshape", "flatten", "permute_dims", "squeeze", "expand_dims"}));
}

/// A range that starts at zero makes the codes saturate at its bounds.
bool is_clamp(const Tensor& x) {
  return is_op(x, relu_op) ||
         (is_op(x, clip_op) && number_in(input_of(x, 1)) == 0.0 && number_in(input_of(x, 2)) > 0.0);
}

bool runs_on_codes(const Tensor& x, FixedNodes& fixed) {
  if (x.dtype() != DType::float32 || input_of(x, 0).dtype() != x.dtype()) return false;
  if (is_op(x, add_op) || is_op(x, multiply_op) || is_op(x, concat_op)) {
    return std::ranges::all_of(x.node().inputs, [&](const Tensor& y) {
      return y.dtype() == x.dtype() && !fixed.contains(y);
    });
  }
  return only_picks(x) || is_clamp(x) ||
         is_among(x.node().op->name,
                  {"sigmoid", "hardsigmoid", "hardswish", "avg_pool", "adaptive_avg_pool", "mean"});
}

}  // namespace

Activations::Activations(const Dag& graph, const std::vector<Layer>& layers) {
  FixedNodes fixed(graph, true);
  Tensors nodes = fixed.ops_to_run(graph.roots());
  std::erase_if(nodes, [](const Tensor& x) { return x.node().inputs.empty(); });
  // An undefined tensor stands for the caller.
  for (const Tensor& root : graph.roots()) users_[&root.node()].emplace_back();
  for (const Tensor& x : nodes) {
    for (const Tensor& input : x.node().inputs) users_[&input.node()].push_back(x);
  }
  NodeSet wanted;
  for (const Layer& layer : layers) {
    readers_.insert(&layer.node.node());
    wanted.insert(&input_of(layer.node, 0).node());
    if (layer.kind == Layer::Kind::convolution) give_codes(layer.biased);
  }
  for (const Tensor& x : std::views::reverse(nodes)) {
    if (!wanted.contains(&x.node()) || !runs_on_codes(x, fixed)) continue;
    for (const Tensor& input : x.node().inputs) wanted.insert(&input.node());
  }
  NodeSet rounded;
  const auto measure = [&](const Tensor& x) {
    if (x.dtype() == DType::float32 && !fixed.contains(x) && rounded.insert(&x.node()).second)
      measured_.push_back(x);
  };
  for (const Tensor& x : nodes) {
    const Tensors& inputs = x.node().inputs;
    if (wanted.contains(&x.node()) && runs_on_codes(x, fixed) &&
        std::ranges::any_of(inputs, [this](const Tensor& y) { return is_in_codes(y); })) {
      readers_.insert(&x.node());
      give_codes(x);
    }
    if (reads_codes(x)) std::ranges::for_each(inputs, measure);
    if (is_in_codes(x)) measure(x);
  }
}

void Activations::give_codes(const Tensor& x) {
  const Tensors& users = users_.at(&x.node());
  const bool is_clamped =
      users.size() == 1 && users[0].defined() && is_clamp(users[0]) && !only_picks(x);
  if (is_clamped) absorbed_.insert(&users[0].node());
  in_codes_.insert(&(is_clamped ? users[0] : x).node());
}

Tensor Activations::owner_of_range(Tensor x) const {
  while (only_picks(x) && reads_codes(x)) x = Tensor(input_of(x, 0));
  return x;
}

double Activations::floor_of(const Tensor& x) const {
  // Beyond these, the functions are within a hundredth of zero.
  constexpr double of_hardswish = -3;
  constexpr double of_gelu = -4;
  constexpr double of_silu = -6.5;
  const Tensors& users = users_.at(&x.node());
  if (!std::ranges::all_of(users, &Tensor::defined)) return -HUGE_VAL;
  if (users.size() == 1 && is_op(users[0], hardswish_op)) return of_hardswish;
  if (users.size() == 1 && (is_op(users[0], gelu_op) || is_op(users[0], gelu_tanh_op)))
    return of_gelu;
  if (users.size() != 2 || !is_op(users[0], sigmoid_op) || !is_op(users[1], multiply_op))
    return -HUGE_VAL;
  const Tensors& gated = users_.at(&users[0].node());
  return gated.size() == 1 && gated[0].defined() && same_node(gated[0], users[1]) ? of_silu
                                                                                  : -HUGE_VAL;
}

}  // namespace plait::quantizer
