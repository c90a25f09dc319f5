// Helpers for pattern matching, which ignore the order of operands and where constants are placed.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "compiler/passes/rewrite.hpp"

namespace plait {

/// is_op(), but false for a node that stops a gradient which the pattern's root would let through.
bool matches(const Tensor& x, const Op& op);

/// Whether the ranks of `x` and of its inputs are known.
inline bool has_ranks(const Tensor& x) {
  return is_ranked(x) && std::ranges::all_of(x.node().inputs, is_ranked);
}

/// The number that fills `x`, if it is a constant that takes no gradient.
std::optional<double> number_in(const Tensor& x);
/// Whether a factor is close enough to one that moving it within a product does not decide what
/// overflows or underflows. Zero is not.
bool is_moderate(double factor);
std::optional<double> moderate_number_in(const Tensor& x);

/// For each axis of a permute_op's result, the axis of its input.
Shape permutation_of(const Tensor& permute);

/// The two operands of `x`, both ways round.
std::array<std::pair<Tensor, Tensor>, 2> either_way(const Tensor& x);

struct Scaled {
  Tensor base;
  double factor = 1;
};
/// Splits `x` into a moderate factor and a tensor of the same type. If `x` is no such product or
/// quotient, the result is `x` itself.
Scaled unscale(const Tensor& x);

// The patterns. Each gives a single op for `root`, or an undefined tensor.
Tensor raise_activation(const Tensor& root);
Tensor raise_norm(const Tensor& root);
/// Folds the multiplication or addition `root` into a layer or RMS norm that nothing else uses, as
/// its weight or bias, if that is possible.
Tensor absorb_into_norm(const Tensor& root, const Tensor& norm, const Tensor& other);
/// ONNX has a group norm as an instance norm between two reshapes, then a scale and a shift.
Tensor raise_group_norm(const Tensor& root);
Tensor absorb_into_group_norm(const Tensor& root, const Tensor& norm, const Tensor& other);
Tensor raise_attention(const Tensor& root);

// Rules of simplify(). Each gives a faster form of `root`, or an undefined tensor.
/// Written-out rotary embedding, without its concat.
Tensor fused_rotation(const Tensor& root);
/// A concat that swaps the two ends of an axis, as a gather.
Tensor rolled_by_gather(const Tensor& root);
Tensor merged_gathers(const Tensor& root);
/// A convolution or max pooling that does the explicit zero padding before it.
Tensor with_padding_folded(const Tensor& x);
/// A convolution with very few filters.
Tensor split_by_columns(const Tensor& root);
/// A group norm that needs no copy of a channels-last image.
Tensor in_any_layout(const Tensor& root);

}  // namespace plait
