// The tables of rules, one for each file in this folder, and the helpers that they share.
#pragma once

#include <algorithm>
#include <array>
#include <iterator>

#include "formats/common/limits.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/onnx/rule.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait::onnx {

using Rules = std::vector<Rule>;

Rules attention_rules();
Rules code_rules();
Rules control_rules();
Rules creation_rules();
Rules random_rules();
Rules elementwise_rules();
Rules indexing_rules();
Rules manipulation_rules();
Rules microsoft_attention_rules();
Rules microsoft_rules();
Rules normalization_rules();
Rules loss_rules();
Rules product_rules();
Rules quantization_rules();
Rules recurrent_rules();
Rules stateful_rules();
Rules reduction_rules();
Rules resize_rules();
Rules sampling_rules();
Rules selection_rules();
Rules sequence_rules();
Rules signal_rules();
Rules window_rules();

/// The traits of an op whose inputs after the first are all settings.
constexpr Traits with_settings(std::string_view attributes = "", Needs needs = Needs::nothing,
                               int outputs = 1) {
  return {attributes, needs, outputs, all_but_first};
}

/// Runs the rule of another op, at the opset of `n`, and gives its first output.
inline Tensor call(const Node& n, std::string_view op, Tensors inputs,
                   const Attributes& attributes = {}) {
  Node other(op, n.opset(), {1});
  other.inputs = std::move(inputs);
  // The attributes may come from `n`, so leave out the importer's own, which describe only `n`.
  std::ranges::copy_if(attributes, std::back_inserter(other.attributes),
                       [](const Attribute& each) { return !each.name.starts_with('.'); });
  return (*find_rule(op))(std::move(other)).front();
}

/// The inputs from `first` on, none of which may be omitted.
inline Tensors inputs_from(const Node& n, std::size_t first) {
  Tensors inputs;
  for (std::size_t i = first; i < n.inputs.size(); ++i) inputs.push_back(n.input(i));
  return inputs;
}

/// x, with its last two axes swapped if the attribute `flag` is set.
inline Tensor transposed_if(const Node& n, std::string_view flag, const Tensor& x) {
  return n.attr(flag, false) ? matrix_transpose(x) : x;
}

/// x, plus input `i` if there is one.
inline Tensor plus_input(const Node& n, const Tensor& x, std::size_t i) {
  return n.has_input(i) ? x + n.input(i) : x;
}

inline void require_shape(std::string_view what, const Tensor& x, const Shape& shape) {
  if (x.shape() != shape)
    fail("the {} must be {}, not {}", what, to_string(shape), to_string(x.shape()));
}

/// The product of the sizes of the axes in [first, stop).
inline std::int64_t size_between(const Tensor& x, int first, int stop) {
  return element_count(Shape(x.shape().begin() + first, x.shape().begin() + stop));
}

/// Returns x. Throws if it has fewer than `rank` axes.
inline Tensor at_least(int rank, const Tensor& x) {
  if (x.ndim() < rank) fail("the shape {} must have {} axes or more", to_string(x.shape()), rank);
  return x;
}

/// The axes of x from `first` on, whatever its rank turns out to be.
inline Tensor axes_from(int first, const Tensor& x) {
  return checked_axis(first) < 0 ? arange(first, 0) : arange(first, shape_of(shape_of(x)));
}

/// x[start:stop] on one axis.
inline Tensor narrow(const Tensor& x, int axis, std::int64_t start, std::int64_t stop) {
  return slice(x, start, stop, {.axes = axis});
}

/// Entry `i` of `axis`, without that axis.
inline Tensor pick(const Tensor& x, int axis, std::int64_t i) {
  return squeeze(narrow(x, axis, i, i + 1), axis);
}

inline Tensor inverse_root_mean_square(const Tensor& x, const Ints& axes, double eps) {
  return rsqrt(mean(square(astype(x, DType::float32)), axes, keepdims) + eps);
}

/// The only element of x, which must have data.
inline Scalar number_in(const Tensor& x) {
  return is_floating(x.dtype()) ? Scalar(x.item<double>()) : Scalar(x.item<std::int64_t>());
}

/// x in a float dtype that is wide enough for sums, and for its elements if they are integers.
inline Tensor as_wide_real(const Tensor& x) {
  if (is_floating(x.dtype())) return widened(x);
  return astype(x, bit_width(x.dtype()) < 32 ? DType::float32 : DType::float64);
}

/// Runs a rule in float32, where float16 could overflow between its steps although the result fits.
template <Rule::One rule>
Tensor in_float32(const Node& n) {
  Node wide = n;
  for (Tensor& x : wide.inputs) {
    if (x.defined()) x = widened(x);
  }
  return astype(rule(wide), n.input(0).dtype());
}

/// The same integers, with a run-time check that they lie from `least` to `most`.
Tensor checked(const Tensor& numbers, std::int64_t least, std::int64_t most);

/// The attribute "type", which the importer encodes as a dtype's code and a flag for sequences.
Type stated_type(const Node& n);

/// MaxPool's indices are an op of their own, since only they must be deferred until sizes are
/// known.
inline constexpr std::string_view max_pool_indices_name = "plait.MaxPoolIndices";

/// pad() with ONNX's order: the amounts before each of `axes`, then the amounts after.
Tensor pad_axes(const Tensor& x, const Integers& axes, const Integers& amounts,
                const PadOptions& options = {});

}  // namespace plait::onnx
