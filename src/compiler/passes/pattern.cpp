#include "compiler/passes/pattern.hpp"

#include <cmath>

#include "compiler/passes/passes.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait {

bool matches(const Tensor& x, const Op& op) {
  return is_op(x, op) && !(x.node().blocks_grad && is_grad_enabled());
}

std::optional<double> number_in(const Tensor& x) {
  const std::optional<Scalar> number = uniform_value(x);
  return number && !x.requires_grad() ? std::optional(number->as<double>()) : std::nullopt;
}

bool is_moderate(double factor) {
  constexpr double most = 1024;
  return std::abs(factor) <= most && std::abs(factor) >= 1 / most;
}

std::optional<double> moderate_number_in(const Tensor& x) {
  const std::optional<double> number = number_in(x);
  return number && is_moderate(*number) ? number : std::nullopt;
}

Shape permutation_of(const Tensor& permute) {
  return permute_op.view(Call(permute), {axes_between(0, permute.ndim())}).value().strides;
}

std::array<std::pair<Tensor, Tensor>, 2> either_way(const Tensor& x) {
  return {{{input_of(x, 0), input_of(x, 1)}, {input_of(x, 1), input_of(x, 0)}}};
}

Scaled unscale(const Tensor& x) {
  const auto keeps_type = [&](const Tensor& base) {
    return base.shape() == x.shape() && base.dtype() == x.dtype();
  };
  if (matches(x, multiply_op)) {
    for (const auto& [base, other] : either_way(x)) {
      if (const auto factor = moderate_number_in(other); factor && keeps_type(base))
        return {base, *factor};
    }
  }
  if (matches(x, divide_op) && keeps_type(input_of(x, 0))) {
    if (const auto divisor = moderate_number_in(input_of(x, 1)))
      return {input_of(x, 0), 1 / *divisor};
  }
  return {x};
}

Dag raise_patterns(const Dag& graph) {
  const NodeMap<int> uses = count_uses(graph);
  return rewrite(graph, [&](const Tensor& node, const Tensor& original) -> Tensor {
    if (!is_floating(node.dtype()) || node.size() == 0) return {};
    for (const auto raise : {raise_activation, raise_norm, raise_group_norm, raise_attention}) {
      if (Tensor raised = raise(node); raised.defined()) return raised;
    }
    if (!is_op(node, multiply_op) && !is_op(node, add_op)) return {};
    for (const std::size_t i : {0, 1}) {
      const Tensor& norm = input_of(node, i);
      const Tensor& other = input_of(node, 1 - i);
      if (uses.at(&input_of(original, i).node()) != 1) continue;
      if (matches(norm, group_norm_op)) return absorb_into_group_norm(node, norm, other);
      if (matches(norm, layer_norm_op) || matches(norm, rms_norm_op))
        return absorb_into_norm(node, norm, other);
    }
    return {};
  });
}

}  // namespace plait
