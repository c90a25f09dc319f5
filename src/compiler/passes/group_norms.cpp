// Group and instance norms: raising them from ONNX's spelling, and computing them in any layout.
#include <cmath>

#include "compiler/passes/pattern.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

/// A norm's weight or bias, with a value for each of `count` channels. Each may serve several.
Tensor for_channels(const Tensor& values, std::int64_t count) {
  return flatten(broadcast_to(reshape(values, {-1, 1}), {values.size(), count / values.size()}));
}

Tensor normed(const Tensor& norm, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Call call(norm);
  return group_norm(x, call.attr<std::int64_t>("groups"), for_channels(weight, x.shape(1)),
                    for_channels(bias, x.shape(1)), call.attr<double>("eps"));
}

/// `x` with its pixels in about as many lines as each is long, so that both sums are short.
Tensor in_lines(const Tensor& x) {
  constexpr std::int64_t tolerance = 4;
  const std::int64_t pixels = x.size() / x.shape(0) / x.shape(1);
  const auto side = static_cast<std::int64_t>(std::sqrt(pixels));
  if (x.shape(-1) <= tolerance * side && side <= tolerance * x.shape(-1)) return x;
  for (std::int64_t length = side; length * tolerance >= side; --length) {
    if (pixels % length == 0) return reshape(x, {x.shape(0), x.shape(1), pixels / length, length});
  }
  return x;
}

/// The definition reshapes each group into a row, which takes two copies of a channels-last image.
/// Here the image keeps its shape: each line of pixels gives its moments, and those are combined.
Tensor by_lines(const Call& call) {
  const Tensor x = widened(call.input(0));
  const Tensor lines = in_lines(x);
  const std::int64_t batch = x.shape(0);
  const auto groups = call.attr<std::int64_t>("groups");
  const std::int64_t members = x.shape(1) / groups;
  // In a small group, each channel combines the moments for itself, which saves two launches.
  const std::int64_t copies = members <= lines.shape(-1) / 2 ? members : 1;
  const auto in_groups = [&](const Tensor& y) {
    return broadcast_to(reshape(y, {batch, groups, 1, -1}),
                        {batch, groups, copies, y.size() / batch / groups});
  };
  Shape channels(x.ndim(), 1);
  std::copy_n(x.shape().begin(), 2, channels.begin());
  const auto by_channel = [&](const Tensor& y) {
    return reshape(broadcast_to(y, {batch, groups, members, 1}), channels);
  };
  const Tensor weight = reshape(for_channels(widened(call.input(1)), x.shape(1)), {groups, -1, 1});
  const Tensor bias = per_channel(for_channels(widened(call.input(2)), x.shape(1)), x.ndim());

  // Each pair of moments comes before the views of either, so that one kernel can store both.
  const Tensor line_means = mean(lines, -1, keepdims);
  const Tensor line_variances = mean(square(lines - line_means), -1, keepdims);
  const Tensor means = in_groups(line_means);
  const Tensor variances = in_groups(line_variances);
  const Tensor centre = mean(means, -1, keepdims);
  const Tensor variance = mean(variances + square(means - centre), -1, keepdims);
  const Tensor scale = rsqrt(variance + call.attr<double>("eps")) * weight;
  const Tensor centres = by_channel(centre);
  const Tensor scales = by_channel(scale);
  return astype((x - centres) * scales + bias, call.output().dtype());
}

}  // namespace

Tensor raise_group_norm(const Tensor& root) {
  if (!matches(root, reshape_op) || !matches(input_of(root, 0), group_norm_op)) return {};
  const Tensor& norm = input_of(root, 0);
  const Tensor& rows = input_of(norm, 0);
  if (!matches(rows, reshape_op) || input_of(rows, 0).shape() != root.shape() || root.ndim() < 2 ||
      root.shape(0) != rows.shape(0) || root.shape(1) % rows.shape(1) != 0)
    return {};
  return normed(norm, input_of(rows, 0), input_of(norm, 1), input_of(norm, 2));
}

Tensor absorb_into_group_norm(const Tensor& root, const Tensor& norm, const Tensor& other) {
  const int axis = 1 - norm.ndim();
  if (root.shape() != norm.shape() || other.dtype() != norm.dtype() || is_half(norm.dtype()) ||
      other.ndim() < -axis || other.size() != other.shape(axis))
    return {};
  const Tensor values = flatten(other);
  const Tensor& weight = input_of(norm, 1);
  const Tensor& bias = input_of(norm, 2);
  return is_op(root, add_op) ? normed(norm, input_of(norm, 0), weight, bias + values)
                             : normed(norm, input_of(norm, 0), weight * values, bias * values);
}

Tensor in_any_layout(const Tensor& root) {
  return is_op(root, group_norm_op) && root.ndim() > 2 ? by_lines(Call(root)) : Tensor();
}

}  // namespace plait
