#include "formats/keras/layers/families.hpp"
#include "ops/network/layers.hpp"
#include "plait/distributed.hpp"

namespace plait::keras {
namespace {

constexpr double usual_epsilon = 1e-3;

Weights gamma_and_beta(const Layer& layer) {
  const bool only_scales = layer.config["rms_scaling"].flag(false);
  Weights weights;
  if (layer.config["scale"].flag(true) || only_scales) weights.push_back({"gamma"});
  if (layer.config["center"].flag(true) && !only_scales) weights.push_back({"beta"});
  return weights;
}

Weights with_statistics(const Layer& layer) {
  Weights weights = gamma_and_beta(layer);
  weights.insert(weights.end(), {{"moving_mean", false}, {"moving_variance", false}});
  return weights;
}

/// A layer's weight, or an op's argument. It is undefined if there is none.
Tensor optional_factor(S s, std::string_view name) {
  return s.layer.is_op && s[name].given() ? s[name].tensor() : s.optional_weight(name);
}

int only_axis(S s) { return static_cast<int>(for_each_axis(s["axis"], 1, -1).front()); }

struct BatchNormSettings {
  /// The variables of the running statistics.
  Tensor mean;
  Tensor variance;
  double momentum = 0;
  double eps = 0;
  /// For the running variance, as var() takes it.
  int correction = 0;
};

/// Batch norm in training, for `x` of [batch, channels, ...]. Masked steps do not count.
Tensors with_batch_statistics(const BatchNormSettings& settings, const Tensors& inputs) {
  enum Input : std::uint8_t { x = 1, mask, gamma, beta };
  const int rank = inputs[x].ndim();
  Integers axes = axes_between(0, rank);
  std::erase(axes, 1);
  const auto average = [&](const Tensor& y) {
    if (!inputs[mask].defined()) return mean(y, axes);
    const Tensor counts = astype(broadcast_like(inputs[mask], y), y.dtype());
    return sum(where(inputs[mask], y, 0), axes) / (sum(counts, axes) + epsilon);
  };
  const auto track = [&](const Tensor& running, const Tensor& now) {
    running.assign(running + (now.detach() - running) * settings.momentum);
  };
  const Tensor centre = average(inputs[x]);
  const Tensor variance = average(square(inputs[x] - per_channel(centre, rank)));
  track(settings.mean, centre);
  track(settings.variance,
        settings.correction == 0 ? variance : var(inputs[x], axes, false, settings.correction));
  return {
      batch_norm(inputs[x], centre, variance, inputs[gamma], inputs[beta], {.eps = settings.eps})};
}

bool is_synchronized(S s) { return s["synchronized"] || s.layer.kind == "SyncBatchNormalization"; }

Tensors on_one_rank(const Tensors& inputs) {
  if (distributed::world_size() > 1)
    fail("plait does not synchronise the statistics of batch norm between ranks");
  return inputs;
}

/// Keras 2 hands images to TensorFlow's fused op, which takes no mask, and tracks the unbiased
/// variance.
bool is_fused(S s) {
  const int rank = s.input().ndim();
  const int axis = normalize_axis(only_axis(s), rank);
  return s.layer.dialect.is_keras_2() && s["fused"].flag(true) && !is_synchronized(s) &&
         s.real_dtype() == DType::float32 && (rank == 4 || rank == 5) &&
         (axis == 1 || axis == rank - 1);
}

/// A layer that is not trainable keeps to its running statistics, whatever the mode.
Tensor batch_normalized(S s) {
  const int axis = only_axis(s);
  Tensor x = moved(s.real_input(), axis, 1);
  const Tensor mean = s.weight("moving_mean");
  const Tensor variance = s.weight("moving_variance");
  const Tensor gamma = s.optional_weight("gamma");
  const Tensor beta = s.optional_weight("beta");
  const BatchNormSettings settings{mean, variance, 1 - s["momentum"].real(0.99),
                                   s["epsilon"].real(usual_epsilon), is_fused(s) ? 1 : 0};
  Tensor mask = s.layer.dialect.batch_norm_heeds_masks() && !is_fused(s) ? s.mask() : Tensor();
  if (mask.defined()) mask = moved(up_to_rank(mask, x.ndim()), axis, 1);

  const std::optional<bool> training = s["trainable"].flag(true) ? s.training() : false;
  if (training != false && is_synchronized(s)) x = by_mode(s, {x}, on_one_rank);
  if (!training && !mask.defined()) {
    return moved(deferred_batch_norm(x, mean, variance, gamma, beta, settings.momentum,
                                     settings.eps, settings.correction),
                 1, axis);
  }
  Tensor y = batch_norm(x, mean, variance, gamma, beta, {.eps = settings.eps});
  const Tensors inputs{y, x, mask, gamma, beta};
  // This does not wait for sizes, since a Model must know from the start which variables it
  // assigns.
  if (training == true) y = with_batch_statistics(settings, inputs).front();
  if (!training) y = by_mode(s, inputs, std::bind_front(with_batch_statistics, settings));
  return moved(y, 1, axis);
}

Tensor batch_norm_op(S s) {
  const Tensor y =
      batch_norm(moved(s.input(), only_axis(s), 1), s["mean"].tensor(), s["variance"].tensor(),
                 optional_factor(s, "scale"), optional_factor(s, "offset"),
                 {.eps = s["epsilon"].real(usual_epsilon)});
  return moved(y, 1, only_axis(s));
}

/// `norm` of the input, for which the layer's axes are the last ones.
Tensor over_axes(S s, const std::function<Tensor(const Tensor&, const NormOptions&)>& norm) {
  Tensor x = s.real_input();
  Integers axes = s["axis"].integers({-1});
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, x.ndim());
  std::ranges::sort(axes, std::greater());
  const int count = static_cast<int>(axes.size());
  for (int i = 0; i < count; ++i) x = moved(x, static_cast<int>(axes[i]), -1 - i);
  x = norm(x, {.axis = -count, .eps = s["epsilon"].real(s.layer.is_op ? epsilon : usual_epsilon)});
  for (int i = count; i-- > 0;) x = moved(x, -1 - i, static_cast<int>(axes[i]));
  return x;
}

Tensor layer_normalized(S s) {
  return over_axes(s, [&](const Tensor& x, const NormOptions& options) {
    const Tensor gamma = optional_factor(s, "gamma");
    if (!s["rms_scaling"]) return layer_norm(x, gamma, optional_factor(s, "beta"), options);
    // In spite of its name, that divides by the deviation.
    const Tensor y = x * rsqrt(var(x, axes_between(options.axis, 0), keepdims) + options.eps);
    return gamma.defined() ? y * gamma : y;
  });
}

Tensor rms_normalized(S s) {
  return over_axes(s, [&](const Tensor& x, const NormOptions& options) {
    return rms_norm(x, optional_factor(s, "scale"), options);
  });
}

Tensor group_normalized(S s) {
  if (s["mask"].given() && s.layer.dialect.is_keras_2()) fail("a mask is not supported");
  const Tensor x = moved(s.real_input(), only_axis(s), 1);
  const int groups = s["groups"].integer();
  const Tensor y = group_norm(x, groups == -1 ? x.shape(1) : groups, s.optional_weight("gamma"),
                              s.optional_weight("beta"), s["epsilon"].real(usual_epsilon));
  return moved(y, 1, only_axis(s));
}

Tensor unit_normalized(S s) {
  // Keras 2 applies its epsilon under the square root.
  const double least = s.layer.dialect.is_keras_2() ? 1e-6 : s["epsilon"].real(epsilon);
  return unit_length(s.real_input(), s["axis"].integers({-1}), least);
}

}  // namespace

Rules normalization_rules() {
  return {
      {"BatchNormalization BatchNormalizationV1 SyncBatchNormalization",
       "axis momentum epsilon center scale synchronized fused renorm_momentum renorm_clipping",
       batch_normalized,
       {.weights = with_statistics, .keeps_mask = true, .default_training = std::nullopt}},
      {"LayerNormalization",
       "axis epsilon center scale rms_scaling",
       layer_normalized,
       {.weights = gamma_and_beta, .keeps_mask = true}},
      {"GroupNormalization",
       "groups axis epsilon center scale",
       group_normalized,
       {.weights = gamma_and_beta, .keeps_mask = true}},
      {"RMSNormalization", "axis epsilon", rms_normalized, {[](const Layer&) {
         return Weights{{"scale"}};
       }}},
      {"UnitNormalization ops.Normalize tf.l2_normalize", "axis; order=2 epsilon", unit_normalized,
       keeps_mask},
      {"ops.BatchNorm", "mean variance offset scale; axis epsilon", batch_norm_op},
      {"ops.LayerNorm", "gamma beta; axis epsilon rms_scaling", layer_normalized},
      {"ops.RMSNorm", "scale; axis epsilon", rms_normalized},
  };
}

}  // namespace plait::keras
