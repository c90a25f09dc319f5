#include "core/graph/dag.hpp"
#include "formats/torch/rules/families.hpp"
#include "ops/network/layers.hpp"
#include "ops/records.hpp"

namespace plait::torch {
namespace {

/// (running mean, counter). Returns the mean, and in training increments the counter.
const Op count_batch_op{
    .name = "count_batch",
    .shape = same_as_input,
    .expand = [](const Call& call) -> Tensor {
      const std::optional<bool> training = replays_in_training();
      if (!training) return {};
      if (const Tensor& counter = call.input(1).node().source; *training && counter.defined())
        counter.assign(counter + 1);
      return call.input(0);
    },
    .view = same_layout,
};

/// Whether the node follows the Model's mode. For that, training must be able to assign its
/// running statistics.
bool is_layer(const Node& n) {
  const auto is_state = [&](const char* key) { return n.has(key) && n[key].node().is_reading(); };
  return n.follows_mode() && is_state("running_mean") && is_state("running_var");
}

/// A running statistic, if the node normalises by it.
Tensor statistic(const Node& n, const char* key) {
  return uses_own_statistics(n) ? Tensor() : n.optional(key);
}

Tensor batch_normalized(const Node& n) {
  if (!is_layer(n)) {
    return batch_norm(n[0], statistic(n, "running_mean"), statistic(n, "running_var"),
                      n.optional("weight"), n.optional("bias"),
                      {.training = uses_own_statistics(n), .eps = n.real("eps")});
  }
  Tensor mean = n["running_mean"];
  if (n.has("num_batches_tracked")) mean = apply(count_batch_op, {mean, n["num_batches_tracked"]});
  return batch_norm_layer(n[0], mean, n["running_var"], n.optional("weight"), n.optional("bias"),
                          false, n.real("momentum"), n.real("eps"));
}

Tensor instance_normalized(const Node& n) {
  if (is_layer(n)) {
    return instance_norm_layer(n[0], n["running_mean"], n["running_var"], n.optional("weight"),
                               n.optional("bias"), false, n.real("momentum"), n.real("eps"));
  }
  return instance_norm(n[0], statistic(n, "running_mean"), statistic(n, "running_var"),
                       n.optional("weight"), n.optional("bias"),
                       {.use_input_stats = uses_own_statistics(n), .eps = n.real("eps")});
}

/// The running statistics after a node that is pinned to training mode. A node that is_layer()
/// assigns them itself.
Rule::Writes new_statistics(const Node& n) {
  if (is_layer(n) || !uses_own_statistics(n) || !n.has("running_mean")) return {};
  const bool by_sample = n.op == "aten.instance_norm";
  const Tensor x = widened(n[0].detach());
  Integers axes = axes_between(2, x.ndim());
  if (!by_sample) axes.insert(axes.begin(), 0);
  const auto moved = [&](const char* key, const Tensor& now) {
    const Tensor step = (by_sample ? mean(now, 0) : now) - n[key];
    return std::pair(key, n[key] + scaled(step, n, "momentum"));
  };
  return {moved("running_mean", mean(x, axes)), moved("running_var", var(x, axes, false, 1))};
}

/// The last two results are the new statistics.
Tensors batch_normalized_with_updates(const Node& n) {
  const Rule::Writes updates = new_statistics(n);
  Tensors results(std::max<std::size_t>(n.results.size(), 3));
  results.front() = batch_normalized(n);
  results.end()[-2] = updates.empty() ? n["running_mean"] : updates.front().second;
  results.back() = updates.empty() ? n["running_var"] : updates.back().second;
  return results;
}

int first_normalized_axis(const Node& n) {
  return -static_cast<int>(n.list("normalized_shape").size());
}

/// Returns the result, the mean, and the reciprocal of the standard deviation.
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

bool uses_own_statistics(const Node& norm) {
  return norm.flag("training") || norm.flag("use_input_stats") ||
         norm.op.starts_with("aten._batch_norm_with_update");
}

Rules normalization_rules() {
  return {
      Rule("batch_norm native_batch_norm _native_batch_norm_legit "
           "_native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update",
           batch_normalized)
          .writing(new_statistics),
      {"_native_batch_norm_legit_functional _batch_norm_with_update_functional",
       batch_normalized_with_updates},
      Rule("instance_norm", instance_normalized).writing(new_statistics),
      {"layer_norm native_layer_norm", layer_normalized},
      {"rms_norm _fused_rms_norm", rms_normalized},
      {"group_norm native_group_norm", group_normalized},
      {"_weight_norm _weight_norm_interface",
       [](N n) { return n[0] * (n[1] / norm_of_slices(n, 2)); }},
      {"norm_except_dim", [](N n) { return norm_of_slices(n, n.real("pow", 2)); }},
  };
}

}  // namespace plait::torch
