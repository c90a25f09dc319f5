#include "compiler/passes/pattern.hpp"

#include <cmath>

#include "compiler/passes/passes.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"

namespace plait {
namespace {

std::optional<double> moderate_number_in(const Tensor& x) {
  const std::optional<double> number = number_in(x);
  return number && is_moderate(*number) ? number : std::nullopt;
}

std::optional<Cubic> product(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

std::optional<Cubic> polynomial(const Tensor& y, const Tensor& x, int depth) {
  if (same_node(y, x)) return Cubic{0, 1};
  if (const auto number = moderate_number_in(y)) return Cubic{*number};
  const bool arithmetic = matches(y, add_op) || matches(y, subtract_op) ||
                          matches(y, multiply_op) || matches(y, divide_op) ||
                          matches(y, square_op) || matches(y, pow_op);
  if (depth == 0 || !arithmetic) return std::nullopt;

  std::optional<Cubic> a = polynomial(input_of(y, 0), x, depth - 1);
  if (!a) return a;
  if (matches(y, square_op)) return product(*a, *a);
  const std::optional<double> number = moderate_number_in(input_of(y, 1));
  if (matches(y, divide_op)) return number ? product(*a, {1 / *number}) : std::nullopt;
  if (matches(y, pow_op)) {
    const std::optional<Cubic> squared = number == 3.0 ? product(*a, *a) : std::nullopt;
    return squared ? product(*squared, *a) : squared;
  }
  const std::optional<Cubic> b = polynomial(input_of(y, 1), x, depth - 1);
  if (!b) return b;
  if (matches(y, multiply_op)) return product(*a, *b);
  for (std::size_t i = 0; i < a->size(); ++i) {
    const double term = matches(y, add_op) ? (*b)[i] : -(*b)[i];
    // Terms that cancel symbolically do not for an infinity, and lose precision for other values.
    if ((*a)[i] * term < 0) return std::nullopt;
    (*a)[i] += term;
  }
  return a;
}

}  // namespace

bool matches(const Tensor& x, const Op& op) {
  return is_op(x, op) && !(x.node().blocks_grad && is_grad_enabled());
}

std::optional<double> number_in(const Tensor& x) {
  const std::optional<Scalar> number = uniform_value(x);
  return number && !x.requires_grad() ? std::optional(number->as<double>()) : std::nullopt;
}

bool is_rounding_of(double constant, double exact, DType dtype) {
  // A coefficient may be the product of a few rounded numbers. Half precision allows one rounding.
  double tolerance = dtype == DType::float64 ? 0x1p-51 : 0x1p-22;
  if (is_half(dtype)) tolerance = dtype == DType::float16 ? 0x1p-11 : 0x1p-8;
  return std::abs(constant - exact) <= tolerance * std::abs(exact);
}

bool is_moderate(double factor) {
  constexpr double most = 1024;
  return std::abs(factor) <= most && std::abs(factor) >= 1 / most;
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

std::optional<Cubic> polynomial(const Tensor& y, const Tensor& x) {
  constexpr int max_depth = 6;
  return polynomial(y, x, max_depth);
}

Dag raise_patterns(const Dag& graph) {
  const NodeMap<int> uses = count_uses(graph);
  return rewrite(graph, [&](const Tensor& node, const Tensor& original) -> Tensor {
    if (!is_floating(node.dtype()) || node.size() == 0) return {};
    for (const auto raise : {raise_activation, raise_layer_norm, raise_attention}) {
      if (Tensor raised = raise(node); raised.defined()) return raised;
    }
    if (!is_op(node, multiply_op) && !is_op(node, add_op)) return {};
    for (const std::size_t i : {0, 1}) {
      if (matches(input_of(node, i), layer_norm_op) &&
          uses.at(&input_of(original, i).node()) == 1) {
        return absorb_into_layer_norm(node, input_of(node, i), input_of(node, 1 - i));
      }
    }
    return {};
  });
}

}  // namespace plait
