// (x - mean(x)) / sqrt(mean((x - mean(x))²) + eps) · weight + bias, over the last axes.
#include <algorithm>

#include "compiler/passes/pattern.hpp"
#include "ops/records.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

bool is_centred(const Tensor& y) {
  return matches(y, subtract_op) && matches(input_of(y, 1), mean_op) &&
         same_node(input_of(input_of(y, 1), 0), input_of(y, 0));
}

std::vector<std::int64_t> centred_axes(const Tensor& centred) {
  return Call(input_of(centred, 1)).axes();
}

/// Whether `variance` belongs to `centred`, which an exporter may have written out twice.
bool is_variance_of(const Tensor& variance, const Tensor& centred) {
  if (!matches(variance, mean_op) || Call(variance).axes() != centred_axes(centred)) return false;
  const Tensor& squares = input_of(variance, 0);
  if (!matches(squares, square_op) && !matches(squares, multiply_op)) return false;
  return std::ranges::all_of(squares.node().inputs, [&](const Tensor& factor) {
    return is_centred(factor) && same_node(input_of(factor, 0), input_of(centred, 0)) &&
           centred_axes(factor) == centred_axes(centred);
  });
}

/// For centred / sqrt(spread).
Tensor raise_quotient(const Tensor& centred, const Tensor& spread) {
  if (!is_centred(centred)) return {};
  const Tensor& x = input_of(centred, 0);
  const std::vector<std::int64_t> axes = centred_axes(centred);
  if (axes.empty() || axes.front() + std::ssize(axes) != x.ndim()) return {};
  const auto raised = [&](double eps) {
    return layer_norm(x, {}, {}, {.axis = static_cast<int>(axes.front()), .eps = eps});
  };

  if (is_variance_of(spread, centred)) return raised(0);
  if (!matches(spread, add_op)) return {};
  for (const auto& [variance, other] : either_way(spread)) {
    const std::optional<double> eps = number_in(other);
    if (eps && variance.shape() == spread.shape() && is_variance_of(variance, centred))
      return raised(*eps);
  }
  return {};
}

}  // namespace

Tensor raise_layer_norm(const Tensor& root) {
  if (matches(root, divide_op) && matches(input_of(root, 1), sqrt_op)) {
    return raise_quotient(input_of(root, 0), input_of(input_of(root, 1), 0));
  }
  if (!matches(root, multiply_op)) return {};
  for (const auto& [centred, scale] : either_way(root)) {
    if (matches(scale, rsqrt_op)) return raise_quotient(centred, input_of(scale, 0));
    if (matches(scale, reciprocal_op) && matches(input_of(scale, 0), sqrt_op)) {
      return raise_quotient(centred, input_of(input_of(scale, 0), 0));
    }
  }
  return {};
}

Tensor absorb_into_layer_norm(const Tensor& root, const Tensor& norm, const Tensor& other) {
  Tensors inputs = norm.node().inputs;
  const std::size_t place = is_op(root, multiply_op) ? 1 : 2;
  if (inputs.size() != place || root.shape() != norm.shape() || other.dtype() != norm.dtype())
    return {};
  const int leading = std::max(Call(norm).axis() - (norm.ndim() - other.ndim()), 0);
  if (element_count({other.shape().begin(), other.shape().begin() + leading}) != 1) return {};
  inputs.push_back(other);
  return reapply(norm, inputs);
}

}  // namespace plait
