#include "core/graph.hpp"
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
    // A scalar may be on the CPU, but what it is broadcast to may not.
    if (inputs[i].ndim() == 0) inputs[i] = inputs[i].to(call.output().device());
    inputs[i] = broadcast_to(inputs[i], shape);
    changed = true;
  }
  return changed ? reapply(call.output(), inputs) : Tensor();
}

/// `x` over its root mean square, then the call's weight and bias.
Tensor normalize(const Call& call, const Tensor& x) {
  Tensor y = x * rsqrt(mean(square(x), normalized_axes(call), keepdims) + call.attr<double>("eps"));
  if (call.inputs().size() > 1) y = y * widened(call.input(1));
  if (call.inputs().size() > 2) y = y + widened(call.input(2));
  return astype(y, call.output().dtype());
}

const Op rms_norm_op{
    .name = "rms_norm",
    .shape = same_along_axis,
    .expand = shape_parameters,
    .decompose = [](const Call& call) { return normalize(call, widened(call.input(0))); },
};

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

/// (x, mean, 1 / deviation, weight, bias), where the statistics are those of x. The gradient of x
/// includes what passes through them, which takes two sums where the chain rule takes five.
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
      const std::int64_t count = x.size() / x.shape(1);
      const Tensor bias_gradient = sum(dy, batch_axes(x), keepdims);
      const Tensor weight_gradient =
          sum(dy * (x - call.input(1)), batch_axes(x), keepdims) * inverse;
      const Tensor slope = weight_gradient * inverse / count;
      const Tensor dx = call.needs(0) ? (dy - bias_gradient / count - (x - call.input(1)) * slope) *
                                            (inverse * call.input(3))
                                      : Tensor();
      return {dx, Tensor(), Tensor(), weight_gradient, bias_gradient};
    },
};

Tensor with_batch_statistics(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                             const Tensor& weight, const Tensor& bias, double momentum,
                             double eps) {
  if (x.ndim() < 2 || (x.node().type.is_static() && x.size() <= x.shape(1))) {
    fail("batch_norm: training needs more than one value for each channel, but the input is {}",
         to_string(x.shape()));
  }
  for (const Tensor& each : {running_mean, running_var, weight, bias}) {
    if (each.defined() && (each.ndim() != 1 || !sizes_fit(each.shape(0), x.shape(1)))) {
      fail("batch_norm: the input {} has {} channels, but a statistic or parameter is {}",
           to_string(x.shape()), x.shape(1), to_string(each.shape()));
    }
  }
  const Tensor wide = widened(x);
  const Shape axes = batch_axes(x);
  const Tensor centre = mean(wide, axes, keepdims);
  const Tensor variance = mean(square(wide - centre), axes, keepdims);

  // A tensor, since a trace may leave the sizes open.
  const Tensor count =
      prod(take(shape_of(x), tensor(axes, {std::ssize(axes)}, {.device = Device()})))
          .astype(wide.dtype());
  const auto track = [momentum](const Tensor& running, const Tensor& now) {
    if (running.defined()) running.assign(running + (flatten(now.detach()) - running) * momentum);
  };
  track(running_mean, centre);
  track(running_var, variance * (count / (count - 1)));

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

/// The inputs of batch_norm_op; eps, momentum. It becomes what the replaying Model's mode asks for.
const Op batch_norm_layer_op{
    .name = "batch_norm",
    .shape = batch_norm_shape,
    .expand = [](const Call& call) -> Tensor {
      const std::optional<bool> training = replays_in_training();
      if (!training) return {};
      const Tensors& in = call.inputs();
      const auto eps = call.attr<double>("eps");
      if (!*training) return apply(batch_norm_op, in, {{"eps", eps}});
      return with_batch_statistics(in[0], in[1].node().source, in[2].node().source, in[3], in[4],
                                   call.attr<double>("momentum"), eps);
    },
};

}  // namespace

const Op layer_norm_op{
    .name = "layer_norm",
    .shape = same_along_axis,
    .expand = shape_parameters,
    .decompose =
        [](const Call& call) {
          const Tensor x = widened(call.input(0));
          return normalize(call, x - mean(x, normalized_axes(call), keepdims));
        },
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
  return apply(batch_norm_layer_op, batch_norm_inputs(x, running_mean, running_var, weight, bias),
               {{"eps", eps}, {"momentum", momentum}});
}

}  // namespace plait
