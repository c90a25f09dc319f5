// The tables of rules, one for each file in this folder, and the helpers that they share.
//
// Any size may be dynamic, but a rule always knows the ranks of its inputs, and must keep those of
// its results known.
#pragma once

#include <array>

#include "formats/common/limits.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/keras/rule.hpp"
#include "ops/control/deferred.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait::keras {

using Rules = std::vector<Rule>;
using S = const Site&;
using Binary = Tensor (*)(const TensorLike&, const TensorLike&);

Rules activation_rules();
Rules array_rules();
Rules attention_rules();
Rules augmentation_rules();
Rules convolution_rules();
Rules core_rules();
Rules image_rules();
Rules maths_rules();
Rules merging_rules();
Rules noise_rules();
Rules normalization_rules();
Rules pooling_rules();
Rules preprocessing_rules();
Rules recurrent_rules();

inline constexpr std::array families{
    activation_rules,    array_rules,   attention_rules,     augmentation_rules, convolution_rules,
    core_rules,          image_rules,   maths_rules,         merging_rules,      noise_rules,
    normalization_rules, pooling_rules, preprocessing_rules, recurrent_rules,
};

/// Keras's guard against a division by zero.
inline constexpr double epsilon = 1e-7;

/// The rule of an op that is `function` of its first argument.
template <Tensor (*function)(const Tensor&)>
Tensor unary(const Site& s) {
  return function(s.input());
}

using Activation = std::function<Tensor(const Tensor&)>;
/// The function that a setting names, or an empty one if plait has none. None is the identity.
Activation find_activation(const KerasValue& setting, Dialect dialect);
/// The same, if a user has registered a rule for it. It may be a regulariser or a constraint too.
Activation find_custom_function(const KerasValue& setting, Dialect dialect);
std::string function_name(const KerasValue& setting);
/// y after the layer's setting "activation", which may be a layer itself.
Tensor activated(const Site& s, const Tensor& y);

/// What an InputLayer declares, if anything.
std::optional<DType> input_dtype(const Layer& layer);

/// Those of `names`, and then "bias" unless the layer has none.
Weights with_bias(const Layer& layer, std::initializer_list<const char*> names);
inline Weights kernel_and_bias(const Layer& layer) { return with_bias(layer, {"kernel"}); }
inline Tensor plus_if_any(const Tensor& x, const Tensor& y) { return y.defined() ? x + y : x; }
inline std::optional<TensorLike> optional_operand(const KerasValue& value) {
  return value.given() ? std::optional(value.operand()) : std::nullopt;
}

/// Returns x. Throws if it has fewer axes than `rank`.
Tensor at_least(int rank, const Tensor& x);
/// x, with the axis `from` in the place `to`.
Tensor moved(const Tensor& x, int from, int to);
/// x, with axes of size 1 at its end until it has the given rank.
Tensor up_to_rank(const Tensor& x, int rank);
/// Each element `count` times in a row.
Tensor repeated(const Tensor& x, std::int64_t count, int axis);
/// y, with its first axis split into the batch and the steps of x.
Tensor with_steps_of(const Tensor& x, const Tensor& y);
/// x divided by its L2 norm along `axes`, or by `least` if that is greater.
Tensor unit_length(const Tensor& x, const Integers& axes, double least);
/// One-hot bools along a new last axis. A label that is out of range sets none.
Tensor is_class(const Tensor& labels, std::int64_t classes);

inline int channel_axis(const Site& s) {
  return s["data_format"] == "channels_first" || s["data_format"] == "NCHW" ? 1 : -1;
}
inline Integers spatial_axes(S s) {
  const int rank = at_least(3, s.input()).ndim();
  return channel_axis(s) == 1 ? axes_between(2, rank) : axes_between(1, rank - 1);
}
/// Between the layer's data format and [batch, channels, sizes...].
inline Tensor to_channels_first(const Site& s, const Tensor& x) {
  return moved(at_least(3, x), channel_axis(s), 1);
}
inline Tensor from_channels_first(const Site& s, const Tensor& y) {
  return moved(y, 1, channel_axis(s));
}
/// A setting that is one integer for all of `count` axes, or one for each.
Integers for_each_axis(const KerasValue& setting, int count, std::int64_t fallback = 1);

/// A kernel of [sizes..., in, out] as convolution() takes it.
Tensor convolution_weight(const Tensor& kernel, Dialect dialect);
/// The layer's strides, padding and dilation, for such a weight.
ConvOptions convolution_options(const Site& s, const Tensor& weight);

/// The first input if the call evaluates, and the one result of `meaning(inputs)` if it trains.
Tensor by_mode(const Site& s, const Tensors& inputs, const DeferredRule& meaning);
/// Dropout in any mode, for known sizes. All elements along `shared_axes` share one draw.
Tensor dropout_along(const Tensor& x, double rate, const Integers& shared_axes);
/// The same in the mode of the call, for any sizes.
Tensor dropped(const Site& s, const Tensor& x, double rate, const Integers& shared_axes = {});

}  // namespace plait::keras
