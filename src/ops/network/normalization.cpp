// Layer, RMS, batch, group and instance normalisation.
#include "core/graph/dag.hpp"
#include "ops/network/layers.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

Ints normalized_axes(const Call& call) { return axes_between(call.axis(), call.input(0).ndim()); }

/// Gives weight and bias exactly the shape of the normalised axes.
Tensor shape_parameters(const Call& call) {
  const Shape shape(call.shape(0).begin() + call.axis(), call.shape(0).end());
  Tensors inputs = call.inputs();
  bool changed = false;
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i].shape() == shape) continue;
    while (inputs[i].ndim() > std::ssize(shape) && inputs[i].shape(0) == 1)
      inputs[i] = squeeze(inputs[i], 0);
    // A scalar operand may stay on the CPU, but a broadcast of it may not.
    if (inputs[i].ndim() == 0) inputs[i] = inputs[i].to(call.output().device());
    inputs[i] = broadcast_to(inputs[i], shape);
    changed = true;
  }
  return changed ? reapply(call.output(), inputs) : Tensor();
}

Tensor centred(const Call& call) {
  const Tensor x = widened(call.input(0));
  return x - mean(x, normalized_axes(call), keepdims);
}

/// One over the root mean square of `x`.
Tensor inverse_size(const Call& call, const Tensor& x) {
  return rsqrt(mean(square(x), normalized_axes(call), keepdims) + call.attr<double>("eps"));
}

/// Divides `x` by its root mean square, and then applies the call's weight and bias.
Tensor normalize(const Call& call, const Tensor& x) {
  Tensor y = x * inverse_size(call, x);
  if (call.inputs().size() > 1) y = y * widened(call.input(1));
  if (call.inputs().size() > 2) y = y + widened(call.input(2));
  return astype(y, call.output().dtype());
}

/// This form needs two means where the chain rule needs three, and both fit in one pass.
Tensors layer_norm_gradient(const Call& call, const Tensor& given) {
  const Tensor dy = widened(given);
  const Tensor x = centred(call);
  const Tensor inverse = inverse_size(call, x);
  const Tensor unit = x * inverse;
  const std::size_t count = call.inputs().size();
  const Tensor slope = count > 1 ? dy * widened(call.input(1)) : dy;
  const auto along = [&](const Tensor& terms) {
    return mean(terms, normalized_axes(call), keepdims);
  };
  Tensors gradients(count);
  // For inputs far from zero, rounding leaves `unit` with a nonzero mean. A row's gradients must
  // still sum to zero.
  if (call.needs(0))
    gradients[0] = (slope - along(slope) - (unit - along(unit)) * along(slope * unit)) * inverse;
  // Both sums come before their reshapes, so that they can share a pass too.
  const auto total = [&](const Tensor& terms) {
    return call.axis() == 0 ? terms : sum(terms, axes_between(0, call.axis()), keepdims);
  };
  if (count > 2 && call.needs(2)) gradients[2] = total(dy);
  if (count > 1 && call.needs(1)) gradients[1] = total(dy * unit);
  for (std::size_t i = 1; i < count; ++i) {
    if (gradients[i].defined()) gradients[i] = reshape(gradients[i], call.shape(i));
  }
  return gradients;
}

Tensor norm(const Op& op, const Tensor& x, const Tensor& weight, const Tensor& bias,
            const NormOptions& options) {
  Tensors inputs{as_real(x)};
  const DType dtype = inputs[0].dtype();
  if (weight.defined() || bias.defined())
    inputs.push_back(weight.defined() ? astype(weight, dtype) : scalar_tensor(1, dtype));
  if (bias.defined()) inputs.push_back(astype(bias, dtype));
  return apply(op, std::move(inputs), {{"axis", options.axis}, {"eps", options.eps}});
}

Shape batch_norm_shape(const Call& call) {
  const Shape& shape = call.shape(0);
  if (shape.size() < 2) fail("the input must be [batch, channels, ...], not {}", to_string(shape));
  for (std::size_t i = 1; i < call.inputs().size(); ++i) {
    if (call.input(i).ndim() != 1 || !sizes_fit(call.shape(i)[0], shape[1])) {
      fail("the input {} has {} channels, but a statistic or parameter is {}", to_string(shape),
           shape[1], to_string(call.shape(i)));
    }
  }
  return shape;
}

Shape batch_axes(const Tensor& x) {
  std::vector<std::int64_t> axes = axes_between(0, x.ndim());
  axes.erase(axes.begin() + 1);
  return axes;
}

/// (x, mean, 1 / deviation, weight, bias), with the batch statistics of x. The gradient of x
/// includes the terms through the statistics, and needs two sums where the chain rule needs five.
const Op standardize_op{
    .name = "batch_norm",
    .shape = same_as_input,
    .decompose =
        [](const Call& call) {
          return (call.input(0) - call.input(1)) * (call.input(2) * call.input(3)) + call.input(4);
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const Tensor& x = call.input(0);
      const Tensor& inverse = call.input(2);
      const double share = static_cast<double>(x.shape(1)) / static_cast<double>(x.size());
      const Tensor bias_gradient = sum(dy, batch_axes(x), keepdims);
      const Tensor weight_gradient =
          sum(dy * (x - call.input(1)), batch_axes(x), keepdims) * inverse;
      const Tensor slope = weight_gradient * inverse * share;
      const Tensor dx = call.needs(0) ? (dy - bias_gradient * share - (x - call.input(1)) * slope) *
                                            (inverse * call.input(3))
                                      : Tensor();
      return {dx, Tensor(), Tensor(), weight_gradient, bias_gradient};
    },
};

/// The product of the sizes of x along `axes`. It is a tensor, since those sizes may be dynamic.
Tensor count_along(const Tensor& x, const Shape& axes) {
  return prod(take(shape_of(x), tensor(axes, {std::ssize(axes)}, {.device = Device()})))
      .astype(x.dtype());
}

/// Moves a running statistic, if there is one, toward its value `now`.
void track(const Tensor& running, const Tensor& now, double momentum) {
  if (running.defined()) running.assign(running + (flatten(now.detach()) - running) * momentum);
}

Tensor with_batch_statistics(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                             const Tensor& weight, const Tensor& bias, double momentum, double eps,
                             int correction = 1) {
  if (x.ndim() < 2 || (has_static_shape(x) && x.size() <= correction * x.shape(1))) {
    fail("batch_norm: training needs more than one value for each channel, but the input is {}",
         to_string(x.shape()));
  }
  for (const Tensor& each : {running_mean, running_var, weight, bias}) {
    if (each.defined() && (each.ndim() != 1 || !sizes_fit(each.shape(0), x.shape(1)))) {
      fail("batch_norm: the input {} has {} channels, but a statistic or parameter is {}",
           to_string(x.shape()), x.shape(1), to_string(each.shape()));
    }
  }
  const SymbolScope in_each_run(recorder_of({x}));
  const Tensor wide = widened(x);
  const Shape axes = batch_axes(x);
  const Tensor centre = mean(wide, axes, keepdims);
  const Tensor variance = mean(square(wide - centre), axes, keepdims);

  const Tensor count = count_along(wide, axes);
  track(running_mean, centre, momentum);
  track(running_var, variance * (count / (count - correction)), momentum);

  const auto or_else = [&](const Tensor& given, double usual) {
    return given.defined() ? per_channel(astype(given, wide.dtype()), x.ndim())
                           : scalar_tensor(usual, wide.dtype());
  };
  return astype(apply(standardize_op,
                      {wide, centre, rsqrt(variance + eps), or_else(weight, 1), or_else(bias, 0)}),
                x.dtype());
}

Tensors batch_norm_inputs(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                          const Tensor& weight, const Tensor& bias) {
  if (!running_mean.defined() || !running_var.defined())
    fail("batch_norm: evaluation needs the running mean and variance");
  return {as_real(x), running_mean, running_var, weight.defined() ? weight : ones_like(running_var),
          bias.defined() ? bias : zeros_like(running_var)};
}

/// Scales and shifts y by the call's inputs 1 and 2. A scalar input means an absent parameter.
Tensor scaled_by_channel(const Call& call, Tensor y) {
  const auto channels = [&](std::size_t i) {
    return per_channel(widened(call.input(i)), y.ndim());
  };
  if (call.input(1).ndim() > 0) y = y * channels(1);
  if (call.input(2).ndim() > 0) y = y + channels(2);
  return astype(y, call.output().dtype());
}

Tensor normalize_groups(const Call& call) {
  const Tensor x = widened(call.input(0));
  if (x.size() == 0) return scaled_by_channel(call, x);
  const Tensor rows = reshape(x, {x.shape(0), call.attr<std::int64_t>("groups"), -1});
  return scaled_by_channel(
      call, reshape(layer_norm(rows, {}, {}, {.eps = call.attr<double>("eps")}), x.shape()));
}

Shape grouped_shape(const Call& call) {
  const Shape& shape = call.shape(0);
  if (shape.size() < 2) fail("the input must be [batch, channels, ...], not {}", to_string(shape));
  for (const Tensor& each : {call.input(1), call.input(2)}) {
    if (each.ndim() > 1 || (each.ndim() == 1 && !sizes_fit(each.shape(0), shape[1])))
      fail("the input {} has {} channels, but a parameter is {}", to_string(shape), shape[1],
           to_string(each.shape()));
  }
  return shape;
}

/// (x, weight, bias; eps): a group for each channel.
const Op instance_norm_op{
    .name = "instance_norm",
    .shape =
        [](const Call& call) {
          const Shape shape = grouped_shape(call);
          if (element_count({shape.begin() + 2, shape.end()}) == 1)
            fail("it needs more than one value for each channel, but the input is {}",
                 to_string(shape));
          return call.shape(0);
        },
    .expand =
        [](const Call& call) {
          return apply(group_norm_op, call.inputs(),
                       {{"groups", std::max<std::int64_t>(call.shape(0)[1], 1)},
                        {"eps", call.attr<double>("eps")}});
        },
};

Tensors group_norm_inputs(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor real = as_real(x);
  const auto or_else = [&](const Tensor& given, double usual) {
    if (!given.defined()) return scalar_tensor(usual, real.dtype());
    const bool is_number = is_ranked(given) && given.ndim() == 0;
    return astype(is_number ? expand_dims(given) : given, real.dtype());
  };
  return {real, or_else(weight, 1), or_else(bias, 0)};
}

Tensor with_sample_statistics(const Tensor& x, const Tensor& running_mean,
                              const Tensor& running_var, const Tensor& weight, const Tensor& bias,
                              double momentum, double eps) {
  Tensor y = apply(instance_norm_op, group_norm_inputs(x, weight, bias), {{"eps", eps}});
  if (running_mean.defined() || running_var.defined()) {
    const Tensor wide = widened(x.detach());
    const Shape axes = axes_between(2, x.ndim());
    track(running_mean, mean(mean(wide, axes), 0), momentum);
    track(running_var, mean(var(wide, axes, false, 1), 0), momentum);
  }
  return y;
}

/// (the inputs of batch_norm_op; eps, momentum, by_sample, correction). When a Model replays it, it
/// expands to the norm for that Model's mode.
const Op batch_norm_layer_op{
    .name = "batch_norm",
    .shape = batch_norm_shape,
    .expand = [](const Call& call) -> Tensor {
      const std::optional<bool> training = replays_in_training();
      if (!training) return {};
      const Tensors& in = call.inputs();
      const auto eps = call.attr<double>("eps");
      if (!*training) return apply(batch_norm_op, in, {{"eps", eps}});
      const Tensor& mean = in[1].node().source;
      const Tensor& variance = in[2].node().source;
      const auto momentum = call.attr<double>("momentum");
      if (call.attr<bool>("by_sample"))
        return with_sample_statistics(in[0], mean, variance, in[3], in[4], momentum, eps);
      return with_batch_statistics(in[0], mean, variance, in[3], in[4], momentum, eps,
                                   call.attr<int>("correction"));
    },
};

}  // namespace

const Op rms_norm_op{
    .name = "rms_norm",
    .shape = same_along_axis,
    .expand = shape_parameters,
    .decompose = [](const Call& call) { return normalize(call, widened(call.input(0))); },
};

const Op layer_norm_op{
    .name = "layer_norm",
    .shape = same_along_axis,
    .expand = shape_parameters,
    .decompose = [](const Call& call) { return normalize(call, centred(call)); },
    .gradient = layer_norm_gradient,
};

const Op group_norm_op{
    .name = "group_norm",
    .shape =
        [](const Call& call) {
          const Shape shape = grouped_shape(call);
          const auto groups = call.attr<std::int64_t>("groups");
          if (groups < 1 || (shape[1] != unknown_dim && shape[1] % groups != 0))
            fail("the {} channels of {} do not form {} groups", shape[1], to_string(shape), groups);
          return call.shape(0);
        },
    .decompose = normalize_groups,
};

const Op batch_norm_op{
    .name = "batch_norm",
    .shape = batch_norm_shape,
    .decompose =
        [](const Call& call) {
          const auto [scale, shift] = affine_form(call);
          const std::size_t rank = call.shape(0).size();
          return astype(call.input(0) * per_channel(scale, rank) + per_channel(shift, rank),
                        call.output().dtype());
        },
};

Affine affine_form(const Call& batch_norm) {
  const auto input = [&](std::size_t i) { return widened(batch_norm.input(i)); };
  const Tensor scale = input(3) / sqrt(input(2) + batch_norm.attr<double>("eps"));
  return {scale, input(4) - input(1) * scale};
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const NormOptions& options) {
  return norm(layer_norm_op, x, weight, bias, options);
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, const NormOptions& options) {
  return norm(rms_norm_op, x, weight, Tensor(), options);
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  if (options.training) {
    return with_batch_statistics(as_real(x), running_mean, running_var, weight, bias,
                                 options.momentum, options.eps);
  }
  return apply(batch_norm_op, batch_norm_inputs(x, running_mean, running_var, weight, bias),
               {{"eps", options.eps}});
}

Tensor batch_norm_layer(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                        const Tensor& weight, const Tensor& bias, bool training, double momentum,
                        double eps) {
  if (replays_in_training()) {
    return batch_norm(x, running_mean, running_var, weight, bias,
                      {.training = training, .momentum = momentum, .eps = eps});
  }
  return deferred_batch_norm(x, running_mean, running_var, weight, bias, momentum, eps, 1);
}

Tensor deferred_batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                           const Tensor& weight, const Tensor& bias, double momentum, double eps,
                           int correction) {
  return apply(
      batch_norm_layer_op, batch_norm_inputs(x, running_mean, running_var, weight, bias),
      {{"eps", eps}, {"momentum", momentum}, {"by_sample", false}, {"correction", correction}});
}

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight,
                  const Tensor& bias, double eps) {
  return apply(group_norm_op, group_norm_inputs(x, weight, bias),
               {{"groups", num_groups}, {"eps", eps}});
}

Tensor instance_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                     const Tensor& weight, const Tensor& bias, const InstanceNormOptions& options) {
  if (!options.use_input_stats)
    return batch_norm(x, running_mean, running_var, weight, bias, {.eps = options.eps});
  return with_sample_statistics(as_real(x), running_mean, running_var, weight, bias,
                                options.momentum, options.eps);
}

Tensor instance_norm_layer(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                           const Tensor& weight, const Tensor& bias, bool training, double momentum,
                           double eps) {
  if (replays_in_training())
    return instance_norm(x, running_mean, running_var, weight, bias, {training, momentum, eps});
  return apply(batch_norm_layer_op, batch_norm_inputs(x, running_mean, running_var, weight, bias),
               {{"eps", eps}, {"momentum", momentum}, {"by_sample", true}});
}

}  // namespace plait
