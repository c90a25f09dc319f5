// (x - mean(x)) / sqrt(mean((x - mean(x))²) + eps) · weight + bias, over the last axes, and
// RMS norm, which is the same without the centring and the bias.
#include <algorithm>
#include <functional>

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

bool is_mean_square_of(const Tensor& mean, const Tensor& x) {
  if (!matches(mean, mean_op) || mean.ndim() != x.ndim()) return false;
  const Tensor& squares = input_of(mean, 0);
  return (matches(squares, square_op) || matches(squares, multiply_op)) &&
         std::ranges::all_of(squares.node().inputs, std::bind_front(same_node, x));
}

/// For y / sqrt(mean_square + eps).
Tensor as_norm(const Tensor& y, const Tensor& mean_square, double eps) {
  const bool centres = is_centred(y) && is_variance_of(mean_square, y);
  if (!centres && !is_mean_square_of(mean_square, y)) return {};
  const std::vector<std::int64_t> axes = Call(mean_square).axes();
  if (axes.empty() || axes.front() + std::ssize(axes) != y.ndim()) return {};
  const NormOptions options{.axis = static_cast<int>(axes.front()), .eps = eps};
  return centres ? layer_norm(input_of(y, 0), {}, {}, options) : rms_norm(y, {}, options);
}

/// For y / sqrt(spread).
Tensor raise_quotient(const Tensor& y, const Tensor& spread) {
  if (!matches(spread, add_op)) return as_norm(y, spread, 0);
  for (const auto& [mean_square, other] : either_way(spread)) {
    if (const auto eps = number_in(other); eps && mean_square.shape() == spread.shape())
      return as_norm(y, mean_square, *eps);
  }
  return {};
}

/// If x is 1 / sqrt(spread), the spread.
Tensor spread_behind(const Tensor& x) {
  if (matches(x, rsqrt_op)) return input_of(x, 0);
  const bool inverts =
      matches(x, reciprocal_op) || (matches(x, divide_op) && number_in(input_of(x, 0)) == 1.0);
  if (!inverts) return {};
  const Tensor& root = x.node().inputs.back();
  return matches(root, sqrt_op) && root.shape() == x.shape() ? input_of(root, 0) : Tensor();
}

}  // namespace

Tensor raise_norm(const Tensor& root) {
  if (matches(root, divide_op) && matches(input_of(root, 1), sqrt_op)) {
    return raise_quotient(input_of(root, 0), input_of(input_of(root, 1), 0));
  }
  if (!matches(root, multiply_op)) return {};
  for (const auto& [y, scale] : either_way(root)) {
    if (const Tensor spread = spread_behind(scale); spread.defined())
      return raise_quotient(y, spread);
  }
  return {};
}

Tensor absorb_into_norm(const Tensor& root, const Tensor& norm, const Tensor& other) {
  Tensors inputs = norm.node().inputs;
  const std::size_t place = is_op(root, multiply_op) ? 1 : 2;
  if (place == 2 && is_op(norm, rms_norm_op)) return {};
  if (inputs.size() != place || root.shape() != norm.shape() || other.dtype() != norm.dtype())
    return {};
  const int leading = std::max(Call(norm).axis() - (norm.ndim() - other.ndim()), 0);
  if (element_count({other.shape().begin(), other.shape().begin() + leading}) != 1) return {};
  inputs.push_back(other);
  return reapply(norm, inputs);
}

}  // namespace plait
