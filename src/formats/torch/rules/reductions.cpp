// Ops that combine or order the elements along axes.
#include <cmath>

#include "formats/torch/rules/families.hpp"

namespace plait::torch {
namespace {

/// An empty list means all axes. A tensor of rank 0 also accepts the axes 0 and -1.
Integers axes_of(const Node& n) { return n[0].ndim() == 0 ? Integers() : n.integers("dim"); }

template <Tensor (*function)(const Tensor&, const Ints&, bool)>
Tensor reduced(const Node& n) {
  return function(n.has("dtype") ? n.cast(0) : n[0], axes_of(n), n.flag("keepdim"));
}

/// The elements at `indices`, which have size 1 along the node's axis, and the indices.
Tensors picked(const Node& n, const Tensor& indices, int axis) {
  Tensors both{take_along_axis(n[0], indices, axis), indices};
  if (n.flag("keepdim")) return both;
  return {squeeze(both[0], axis), squeeze(both[1], axis)};
}

/// max() and min() each have three overloads. Along an axis, only the first extreme gets a
/// gradient.
template <bool largest>
Tensors extreme(const Node& n) {
  if (n.has("other")) return {(largest ? maximum : minimum)(n.cast(0), n.cast(1))};
  if (!n.has("dim") || n[0].ndim() == 0) return {largest ? max(n[0]) : min(n[0]), int64_tensor(0)};
  const int axis = n.axis("dim");
  return picked(n, (largest ? argmax : argmin)(n[0], axis, keepdims), axis);
}

template <Tensor (*function)(const Tensor&, std::optional<int>, bool)>
Tensor position_of(const Node& n) {
  const bool has_axis = n.has("dim") && n[0].ndim() > 0;
  return function(n[0], has_axis ? std::optional(n.axis("dim")) : std::nullopt, n.flag("keepdim"));
}

template <Tensor (*function)(const Tensor&, const Ints&, bool, double)>
Tensors spread_and_mean(const Node& n) {
  const double correction = n.real("correction", n.flag("unbiased", true) ? 1 : 0);
  return {function(n[0], axes_of(n), n.flag("keepdim"), correction),
          n.wants(1) ? reduced<mean>(n) : Tensor()};
}

Tensor norm_by(const Node& n, const char* order) {
  const Tensor x = widened(n.cast(0));
  return vector_norm(x, n.real(order, 2), axes_of(n), n.flag("keepdim"));
}

/// Of the matrix norms, only the Frobenius norm is a reduction.
Tensor general_norm(const Node& n) {
  if (n.has("ord") && n.argument("ord").kind == Argument::Kind::text) {
    if (n.text("ord") != "fro") fail("the norm \"{}\" is not supported", n.text("ord"));
    return vector_norm(widened(n.cast(0)), 2, axes_of(n), n.flag("keepdim"));
  }
  if (n.has("ord") && (n.has("dim") ? std::ssize(axes_of(n)) : n[0].ndim()) != 1)
    fail("of the norms of matrices, only Frobenius's is supported");
  return norm_by(n, "ord");
}

Tensor nan_sum(const Node& n) {
  const Tensor x = n.cast(0);
  return sum(where(isnan(x), 0, x), axes_of(n), n.flag("keepdim"));
}

template <Tensor (*function)(const Tensor&, const Ints&)>
Tensor running(const Node& n) {
  return n[0].ndim() == 0 ? n[0] : function(n.cast(0), n.axis("dim"));
}

template <Tensor (*function)(const Tensor&, const Ints&)>
Tensors running_extreme(const Node& n) {
  const Tensor x = n[0];
  const int axis = n.axis("dim");
  const Tensor positions = along(axis, x.ndim(), arange(extent(x, axis)));
  const Tensor is_new = logical_or(x == function(x, axis), isnan(x));
  const Tensor indices = cumulative_max(where(is_new, positions, 0), axis);
  return {take_along_axis(x, indices, axis), indices};
}

Tensor differences(const Node& n) {
  const int axis = n.axis("dim", -1);
  Tensors parts{n.cast("prepend"), n.cast(0), n.cast("append")};
  std::erase_if(parts, [](const Tensor& x) { return !x.defined(); });
  Tensor x = concat(parts, axis);
  // Beyond this order, a difference of floats is nothing but rounding error.
  constexpr std::int64_t highest_order = 64;
  if (n.integer("n", 1) > highest_order) fail("the order {} is too high", n.integer("n"));
  for (std::int64_t order = n.integer("n", 1); order > 0; --order) {
    const Tensor later = part_of(x, axis, 1, open_end);
    const Tensor earlier = part_of(x, axis, 0, -1);
    x = x.dtype() == DType::bool_ ? later != earlier : later - earlier;
  }
  return x;
}

Tensor sorting_order(const Node& n) {
  return argsort(n[0], n.axis("dim", -1), n.flag("descending"));
}

Tensors sorted(const Node& n) {
  const Tensor order = sorting_order(n);
  return {take_along_axis(n[0], order, n.axis("dim", -1)), order};
}

Tensors most_extreme(const Node& n) {
  const auto [values, indices] =
      topk(n[0], n.ints("k"), n.axis("dim", -1), n.flag("largest", true));
  return {values, indices};
}

/// The element that has `rank` smaller ones along the axis.
Tensors ranked(const Node& n, const Tensor& rank) {
  const int axis = n.axis("dim", -1);
  return picked(n, take(argsort(n[0], axis), reshape(rank, {1}), axis), axis);
}

/// The lower of two middle elements, or any NaN, which is sorted last.
Tensors median(const Node& n) {
  const Tensor x = n.has("dim") ? n[0] : flatten(n[0]);
  const int axis = n.axis("dim");
  const Tensor last = extent(x, axis) - 1;
  const Tensor rank = where(any(isnan(x), axis, keepdims), last, floor_divide(last, 2));
  const Tensor indices = take_along_axis(argsort(x, axis), rank, axis);
  return n.has("dim") ? picked(n, indices, axis) : Tensors{squeeze(take(x, indices), 0)};
}

}  // namespace

Tensor vector_norm(const Tensor& x, double p, const Ints& axes, bool keep) {
  if (std::isinf(p)) return p > 0 ? max(abs(x), axes, keep) : min(abs(x), axes, keep);
  if (p == 0) return astype(sum(x != 0, axes, keep), x.dtype());
  if (p == 1) return sum(abs(x), axes, keep);
  const Tensor total = sum(p == 2 ? square(x) : pow(abs(x), p), axes, keep);
  // The root's derivative is undefined at zero, where PyTorch takes the gradient to be zero.
  return where(total == 0, p > 0 ? 0 : HUGE_VAL, pow(where(total == 0, 1, total), 1 / p));
}

Rules reduction_rules() {
  return {
      {"sum", reduced<sum>},
      {"prod", reduced<prod>},
      {"mean", reduced<mean>},
      {"nansum", nan_sum},
      {"nanmean",
       [](N n) { return nan_sum(n) / sum(~isnan(n[0]), axes_of(n), n.flag("keepdim")); }},
      {"logsumexp special_logsumexp", reduced<logsumexp>},
      {"any", reduced<any>},
      {"all", reduced<all>},
      {"count_nonzero", [](N n) { return sum(n[0] != 0, axes_of(n)); }},
      {"trace", [](N n) { return sum(diagonal_of(n[0], 0, 0, 1)); }},

      {"amax", reduced<max>},
      {"amin", reduced<min>},
      {"aminmax", [](N n) { return Tensors{reduced<min>(n), reduced<max>(n)}; }},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"argmax", position_of<argmax>},
      {"argmin", position_of<argmin>},

      {"var var_mean", spread_and_mean<var>},
      {"std std_mean", spread_and_mean<stddev>},
      {"norm frobenius_norm", [](N n) { return norm_by(n, "p"); }},
      {"linalg_vector_norm", [](N n) { return norm_by(n, "ord"); }},
      {"linalg_norm", general_norm},

      {"cumsum", running<cumulative_sum>},
      {"cumprod", running<cumulative_prod>},
      {"cummax", running_extreme<cumulative_max>},
      {"cummin", running_extreme<cumulative_min>},
      {"diff", differences},

      {"sort", sorted},
      {"argsort", sorting_order},
      {"topk", most_extreme},
      {"kthvalue", [](N n) { return ranked(n, n["k"] - 1); }},
      {"median", median},
  };
}

}  // namespace plait::torch
