// Softmax and the norms.
#include "formats/onnx/rules/families.hpp"
#include "ops/network/layers.hpp"

namespace plait::onnx {
namespace {

constexpr double default_epsilon = 1e-5;

/// Before opset 13 these ops treat all the axes from `axis` on as one.
template <Tensor (*op)(const Tensor&, int)>
Tensor over_axis(const Node& n) {
  const Tensor& x = n.input(0);
  if (n.opset() >= 13) return op(x, n.attr("axis", -1));
  const int axis = normalize_axis(n.attr("axis", 1), x.ndim());
  return axis == x.ndim() - 1 ? op(x, axis) : reshape(op(flatten(x, axis), axis), shape_of(x));
}

Tensor hardmax(const Tensor& x, int axis) {
  if (x.size() == 0) return x;
  return astype(positions_along(x, axis) == argmax(x, axis, keepdims), x.dtype());
}

/// With stored statistics, batch norm follows the Model's mode, unless the node's mode is pinned.
/// Otherwise it does what the file says: weight standardisation is exported as a batch norm that is
/// always in training mode.
Tensors normalized_by_channel(const Node& n) {
  const Tensor& x = n.input(0);
  const Tensors running{n.input(3), n.input(4)};
  const double eps = n.attr("epsilon", default_epsilon);
  // ONNX's momentum weighs the old statistics, and PyTorch's the new ones.
  const double momentum = n.attr("momentum", 0.9);
  const bool trains = n.opset() < 14 ? n.output_count() > 1 : n.attr("training_mode", false);
  Tensors used = running;
  Tensors results(1);
  if (trains) {
    const Tensor channels = flatten(expand_dims(transpose(widened(x), 0, 1), -1), 1);
    used[0] = mean(channels, 1);
    used[1] = mean(square(channels - expand_dims(used[0], 1)), 1);
    for (const int i : {0, 1}) {
      results.push_back(
          astype((running[i] * momentum) + (used[i] * (1 - momentum)), running[i].dtype()));
    }
    for (const Tensor& statistic : used) results.push_back(astype(statistic, x.dtype()));
  }
  const bool follows_mode =
      running[0].is_variable() && running[1].is_variable() && !n.has(".pinned");
  results[0] = follows_mode ? deferred_batch_norm(x, running[0], running[1], n.input(1), n.input(2),
                                                  1 - momentum, eps, n.attr(".correction", 1))
                            : batch_norm(x, used[0], used[1], n.input(1), n.input(2), {.eps = eps});
  return results;
}

/// With `spatial` off, each element of a sample is a channel. MXNet turns it off for ordinary norms
/// too, whose weights stay vectors.
Tensors batch_normalized(const Node& n) {
  const Type& weight = n.input(1).node().type;
  if (n.attr("spatial", true) || (weight.ranked && weight.shape.size() == 1))
    return normalized_by_channel(n);
  Node flat = n;
  for (std::size_t i = 0; i < n.inputs.size(); ++i)
    flat.inputs[i] = flatten(n.input(i), i == 0 ? 1 : 0);
  Tensors results = normalized_by_channel(flat);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = reshape(results[i], shape_of(n.input(i == 0 ? 0 : 1)));
  return results;
}

Tensor standardized(const Node& n) {
  const Tensor x = widened(n.input(0));
  const Integers axes = n.attr("axes", Integers{0, 2, 3});
  const Tensor deviation = stddev(x, axes, keepdims) + n.attr("epsilon", 1e-9);
  return astype((x - mean(x, axes, keepdims)) / deviation, n.input(0).dtype());
}

NormOptions norm_options(const Node& n) {
  return {.axis = n.attr("axis", -1), .eps = n.attr("epsilon", default_epsilon)};
}

/// The other outputs are the mean and the reciprocal of the standard deviation.
Tensors layer_normalized(const Node& n) {
  const auto [axis, eps] = norm_options(n);
  const Tensor y = layer_norm(n.input(0), n.input(1), n.optional_input(2), {axis, eps});
  if (!n.wants(1) && !n.wants(2)) return {y};
  const Tensor x = astype(n.input(0), DType::float32);
  const Tensor axes = axes_from(axis, x);
  const Tensor centre = mean(x, axes, keepdims);
  const Tensor scale = inverse_root_mean_square(x - centre, axes, eps);
  const DType stashed = n.attr("stash_type", DType::float32);
  return {y, astype(centre, stashed), astype(scale, stashed)};
}

/// The result has the dtype of the weight.
Tensor rms_normalized(const Node& n) {
  const Tensors operands = in_common_dtype({n.input(0), n.input(1)});
  return astype(rms_norm(operands[0], operands[1], norm_options(n)), n.input(1).dtype());
}

/// Normalises each of `groups` sets of channels, then scales and shifts by inputs 1 and 2.
Tensor normalized_in_groups(const Node& n, std::int64_t groups) {
  const Tensor x = at_least(2, n.input(0));
  if (groups <= 0 || x.shape(1) % groups != 0) {
    fail("{} channels do not form {} groups", x.shape(1), groups);
  }
  // Opset 18 has a scale for each group, and the others have one for each channel.
  const auto by_channel = [&](const Tensor& values) {
    return flatten(broadcast_to(reshape(values, {groups, -1}), {groups, x.shape(1) / groups}));
  };
  return group_norm(x, groups, by_channel(n.input(1)), by_channel(n.input(2)), norm_options(n).eps);
}

Tensor unit_length(const Node& n) {
  const Tensor x = widened(n.input(0));
  const int axis = n.attr("axis", -1);
  const Tensor norm =
      n.attr("p", 2) == 1 ? sum(abs(x), axis, keepdims) : sqrt(sum(square(x), axis, keepdims));
  return astype(x / where(norm == 0, 1, norm), n.input(0).dtype());
}

Tensor local_response(const Node& n) {
  if (n.input(0).size() == 0) return n.input(0);
  const Tensor x = widened(n.input(0));
  const std::int64_t size = checked_count("size", n.integer("size"));
  const Tensor squares = pad_axes(square(x), {1}, {(size - 1) / 2, size / 2});
  const Tensor energy = mean(unfold(squares, 1, size, 1), -1);
  const Tensor damping =
      pow(n.attr("bias", 1.0) + (n.attr("alpha", 1e-4) * energy), n.attr("beta", 0.75));
  return astype(x / damping, n.input(0).dtype());
}

}  // namespace

Rules normalization_rules() {
  // Statistics are always at least float32, whatever `stash_type` allows.
  return {
      {"Softmax", {"axis", Needs::ranks}, over_axis<softmax>},
      {"LogSoftmax", {"axis", Needs::ranks}, over_axis<log_softmax>},
      {"Hardmax", {"axis", Needs::shapes}, over_axis<hardmax>},
      {"BatchNormalization",
       {.attributes = "epsilon momentum spatial training_mode is_test=1", .outputs = 5},
       batch_normalized},
      {"LayerNormalization",
       {.attributes = "axis epsilon stash_type", .outputs = 3},
       layer_normalized},
      {"RMSNormalization",
       {.attributes = "axis epsilon stash_type", .needs = Needs::ranks, .type = like_input<1>},
       rms_normalized},
      {"GroupNormalization",
       {"num_groups epsilon stash_type", Needs::shapes},
       [](const Node& n) { return normalized_in_groups(n, n.integer("num_groups")); }},
      {"InstanceNormalization",
       {"epsilon", Needs::shapes},
       [](const Node& n) { return normalized_in_groups(n, n.input(0).shape(1)); }},
      {"MeanVarianceNormalization", "axes epsilon", standardized},
      {"LpNormalization", "axis p=1|2", unit_length},
      {"LRN", {"size alpha beta bias", Needs::shapes}, local_response},
  };
}

}  // namespace plait::onnx
