// The tables of rules, one for each file in this folder, and the helpers that they share.
//
// A rule need not cast its result, or know its rank: both come from the file.
#pragma once

#include <array>

#include "formats/common/open_sizes.hpp"
#include "formats/torch/rule.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait::torch {

using Rules = std::vector<Rule>;
using N = const Node&;
using Binary = Tensor (*)(const TensorLike&, const TensorLike&);

Rules activation_rules();
Rules attention_rules();
Rules creation_rules();
Rules elementwise_rules();
Rules gradient_rules();
Rules indexing_rules();
Rules joining_rules();
Rules loss_rules();
Rules normalization_rules();
Rules number_rules();
Rules product_rules();
Rules quantization_rules();
Rules random_rules();
Rules recurrent_rules();
Rules reduction_rules();
Rules sampling_rules();
Rules view_rules();
Rules window_rules();

inline constexpr std::array families{
    activation_rules, attention_rules, creation_rules,      elementwise_rules, indexing_rules,
    joining_rules,    loss_rules,      normalization_rules, number_rules,      product_rules,
    random_rules,     recurrent_rules, reduction_rules,     sampling_rules,    view_rules,
    window_rules,     gradient_rules,  quantization_rules,
};

/// For the nodes that take or give complex numbers.
Rules complex_rules();
Rules fourier_rules();

inline constexpr std::array complex_families{complex_rules, fourier_rules};

/// The rule of an op that is `function` of its first argument.
template <Tensor (*function)(const Tensor&)>
Tensor unary(const Node& n) {
  return function(n[0]);
}

/// The static shape, for a rule that needs it. A dynamic size defers the rule.
inline const Shape& sizes_of(const Tensor& x) {
  if (!x.node().type.is_static()) throw StillOpen();
  return x.shape();
}
inline std::int64_t size_of(const Tensor& x, int axis) {
  if (x.shape(axis) == unknown_dim) throw StillOpen();
  return x.shape(axis);
}

/// The argument "size", or else the shape of the first argument.
inline Ints shape_asked(const Node& n) {
  return n.has("size") ? n.ints("size") : Ints(shape_of(n[0]));
}

/// A list of tensors, in the dtype of the result.
inline Tensors cast_list(const Node& n, Node::Key key) {
  Tensors all = n.tensors(key);
  for (Tensor& x : all) x = astype(x, n.dtype());
  return all;
}

/// x[start:stop] on one axis. The bounds may be dynamic.
inline Tensor part_of(const Tensor& x, int axis, const Ints& start, const Ints& stop) {
  Shape shape = x.shape();
  shape[normalize_axis(axis, shape.size())] = unknown_dim;
  return with_shape(slice(x, start, stop, {.axes = axis}), shape);
}

/// For each element of x, its row-major position.
inline Tensor positions_in(const Tensor& x) { return reshaped_like(arange(prod(shape_of(x))), x); }

/// x · factor, where a factor of 1 costs nothing.
inline Tensor scaled(const Tensor& x, const Node& n, Node::Key factor) {
  if (!n.has(factor)) return x;
  if (n.argument(factor).is_computed()) return x * astype(n[factor], x.dtype());
  return n.real(factor) == 1 ? x : x * n.number(factor);
}

/// The digit in the name of an op such as conv2d.
inline int spatial_axes(const Node& n) { return n.op[n.op.find_first_of("123")] - '0'; }

/// View::write_back for any view of one result.
Tensor write_by_positions(const Node& n, const Tensors& results);
PadMode pad_mode_of(std::string_view name);
Tensors broadcast_together(Tensors all);
Tensor diagonal_of(const Tensor& x, std::int64_t offset, int first_axis, int second_axis);
/// The p-norm along `axes`, for any p.
Tensor vector_norm(const Tensor& x, double p, const Ints& axes, bool keep);

}  // namespace plait::torch
