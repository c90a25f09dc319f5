#include "formats/torch/rules/families.hpp"
#include "ops/layers.hpp"
#include "ops/records.hpp"

namespace plait::torch {
namespace {

/// Whether the running statistics are buffers, which training can assign.
bool tracks_statistics(const Node& n) {
  const auto is_state = [&](const char* key) { return n.has(key) && n[key].node().is_reading(); };
  return is_state("running_mean") && is_state("running_var");
}

/// The flag in the file only counts for a layer that could not follow the Model's mode.
Tensor batch_normalized(const Node& n) {
  const Tensor mean = n.optional("running_mean");
  const Tensor variance = n.optional("running_var");
  if (tracks_statistics(n)) {
    return batch_norm_layer(n[0], mean, variance, n.optional("weight"), n.optional("bias"), false,
                            n.real("momentum"), n.real("eps"));
  }
  const bool training = n.flag("training");
  return batch_norm(n[0], training ? Tensor() : mean, training ? Tensor() : variance,
                    n.optional("weight"), n.optional("bias"),
                    {.training = training, .eps = n.real("eps")});
}

/// The last two results are the new statistics. The layer assigns those itself, and in training
/// only.
Tensors batch_normalized_with_updates(const Node& n) {
  Tensors results(std::max<std::size_t>(n.results.size(), 3));
  results.front() = batch_normalized(n);
  results.end()[-2] = n["running_mean"];
  results.back() = n["running_var"];
  return results;
}

Tensor instance_normalized(const Node& n) {
  const Tensor mean = n.optional("running_mean");
  const Tensor variance = n.optional("running_var");
  if (tracks_statistics(n)) {
    return instance_norm_layer(n[0], mean, variance, n.optional("weight"), n.optional("bias"),
                               false, n.real("momentum"), n.real("eps"));
  }
  const bool own = n.flag("use_input_stats");
  return instance_norm(n[0], own ? Tensor() : mean, own ? Tensor() : variance, n.optional("weight"),
                       n.optional("bias"), {.use_input_stats = own, .eps = n.real("eps")});
}

int first_normalized_axis(const Node& n) {
  return -static_cast<int>(n.list("normalized_shape").size());
}

/// Beside the result, the mean and the inverse of the deviation.
Tensors layer_normalized(const Node& n) {
  const NormOptions options{first_normalized_axis(n), n.real("eps", 1e-5)};
  const Tensor y = layer_norm(n.cast(0), n.optional("weight"), n.optional("bias"), options);
  if (!n.wants(1) && !n.wants(2)) return {y};
  const Integers axes = axes_between(options.axis, 0);
  const Tensor x = widened(n[0]);
  return {y, mean(x, axes, keepdims), rsqrt(var(x, axes, keepdims) + options.eps)};
}

Tensor rms_normalized(const Node& n) {
  const double usual = n.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                   : std::numeric_limits<float>::epsilon();
  return rms_norm(n.cast(0), n.optional("weight"),
                  {first_normalized_axis(n), n.real("eps", usual)});
}

Tensor group_normalized(const Node& n) {
  return group_norm(n.cast(0), n.integer(n.has("group") ? "group" : "num_groups"),
                    n.optional("weight"), n.optional("bias"), n.real("eps", 1e-5));
}

/// The norm over all axes but "dim", or over all for -1.
Tensor norm_of_slices(const Node& n, double p) {
  Integers axes = axes_between(0, n[0].ndim());
  if (n.integer("dim", 0) == -1) return vector_norm(widened(n[0]), p, axes, false);
  std::erase(axes, n.axis("dim"));
  return axes.empty() ? abs(n[0]) : vector_norm(widened(n[0]), p, axes, keepdims);
}

}  // namespace

Rules normalization_rules() {
  using N = const Node&;
  return {
      {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
       "_batch_norm_no_update _batch_norm_with_update",
       batch_normalized},
      {"_native_batch_norm_legit_functional _batch_norm_with_update_functional",
       batch_normalized_with_updates},
      {"instance_norm", instance_normalized},
      {"layer_norm native_layer_norm", layer_normalized},
      {"rms_norm _fused_rms_norm", rms_normalized},
      {"group_norm native_group_norm", group_normalized},
      {"_weight_norm _weight_norm_interface",
       [](N n) { return n[0] * (n[1] / norm_of_slices(n, 2)); }},
      {"norm_except_dim", [](N n) { return norm_of_slices(n, n.real("pow", 2)); }},
  };
}

}  // namespace plait::torch
