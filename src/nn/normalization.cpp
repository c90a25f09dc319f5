#include "plait/nn/normalization.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "core/dag.hpp"
#include "nn/support.hpp"
#include "ops/layers.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "ops/window.hpp"
#include "plait/nn/init.hpp"

namespace plait::nn {
namespace {

Shape checked_shape(std::string_view layer, const Ints& normalized_shape) {
  const Shape& shape = normalized_shape.values();
  if (shape.empty()) fail("{}: normalized_shape is empty", layer);
  check_positive(layer, "normalized_shape", std::ranges::min(shape));
  return shape;
}

/// The first of the last axes of x, which must have `shape`.
int first_axis(std::string_view layer, const Tensor& x, const Shape& shape) {
  const int count = static_cast<int>(shape.size());
  if (x.node().type.ranked && (x.ndim() < count || !std::equal(shape.rbegin(), shape.rend(),
                                                               x.shape().rbegin(), sizes_fit)))
    fail("{}: the input {} must end in the sizes {}", layer, to_string(x.shape()),
         to_string(shape));
  return -count;
}

}  // namespace

ChannelNorm::ChannelNorm(int axes, std::optional<std::int64_t> num_features,
                         const BatchNormNdOptions& options, bool by_sample)
    : axes_(axes), options_(options), by_sample_(by_sample) {
  check_positive(name(), "num_features", num_features.value_or(1));
  if (options.affine) {
    weight = register_parameter("weight", unsized_variable({unknown_dim}, true));
    bias = register_parameter("bias", unsized_variable({unknown_dim}, true));
  }
  if (options.track_running_stats) {
    running_mean = register_buffer("running_mean", unsized_variable({unknown_dim}, false));
    running_var = register_buffer("running_var", unsized_variable({unknown_dim}, false));
    num_batches_tracked =
        register_buffer("num_batches_tracked", zeros(Shape{}, {.dtype = DType::int64}));
  }
  if (num_features) initialize(*num_features);
}

std::string ChannelNorm::name() const {
  return fmt::format("{}Norm{}d", by_sample_ ? "Instance" : "Batch", axes_);
}

void ChannelNorm::initialize(std::int64_t num_features) const {
  const UntracedScope now;
  for (const auto& [cell, value] :
       {std::pair{weight, 1}, {bias, 0}, {running_mean, 0}, {running_var, 1}}) {
    if (!is_unsized(cell)) continue;
    give_shape(cell, {num_features});
    init::constant_(cell, value);
  }
}

Tensor ChannelNorm::normalize(const Tensor& x) const {
  if (std::ranges::any_of(std::array{weight, bias, running_mean, running_var}, is_unsized))
    initialize(size_to_infer("Lazy" + name(), x, 1 - x.ndim()));
  if (!options_.track_running_stats) {
    return by_sample_
               ? instance_norm(x, {}, {}, weight, bias, {.eps = options_.eps})
               : batch_norm(x, {}, {}, weight, bias, {.training = true, .eps = options_.eps});
  }
  const auto layer = by_sample_ ? instance_norm_layer : batch_norm_layer;
  return layer(x, running_mean, running_var, weight, bias, training(), options_.momentum,
               options_.eps);
}

Tensor ChannelNorm::forward(const Tensor& x) const {
  if (by_sample_)
    return with_spatial_axes(axes_, "instance_norm", x,
                             [this](const Tensor& batch) { return normalize(batch); });
  if (x.node().type.ranked && x.ndim() != axes_ + 2 && (axes_ > 1 || x.ndim() != 2))
    fail("{}: the input must have {}{} axes, but it is {}", name(), axes_ == 1 ? "2 or " : "",
         axes_ + 2, to_string(x.shape()));
  Tensor y = normalize(x);
  // A Model is recorded once for both modes, so it must not hold the count.
  const Trace* trace = Trace::current();
  if (num_batches_tracked.defined() && training() &&
      (trace == nullptr || trace->mode() == Trace::Mode::modules)) {
    num_batches_tracked.assign(num_batches_tracked + 1);
  }
  return y;
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
                     const GroupNormOptions& options)
    : num_groups_(num_groups), eps_(options.eps) {
  check_positive("GroupNorm", "num_groups", num_groups);
  check_positive("GroupNorm", "num_channels", num_channels);
  if (num_channels % num_groups != 0)
    fail("GroupNorm: {} groups must divide the {} channels", num_groups, num_channels);
  if (!options.affine) return;
  weight = register_parameter("weight", ones(num_channels));
  bias = register_parameter("bias", zeros(num_channels));
}

Tensor GroupNorm::forward(const Tensor& x) const {
  return group_norm(x, num_groups_, weight, bias, eps_);
}

LayerNorm::LayerNorm(const Ints& normalized_shape, const LayerNormOptions& options)
    : shape_(checked_shape("LayerNorm", normalized_shape)), eps_(options.eps) {
  if (!options.elementwise_affine) return;
  weight = register_parameter("weight", ones(shape_));
  if (options.bias) bias = register_parameter("bias", zeros(shape_));
}

Tensor LayerNorm::forward(const Tensor& x) const {
  return layer_norm(x, weight, bias, {first_axis("LayerNorm", x, shape_), eps_});
}

RMSNorm::RMSNorm(const Ints& normalized_shape, const RMSNormOptions& options)
    : shape_(checked_shape("RMSNorm", normalized_shape)), eps_(options.eps) {
  if (options.elementwise_affine) weight = register_parameter("weight", ones(shape_));
}

Tensor RMSNorm::forward(const Tensor& x) const {
  const double epsilon = x.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                     : std::numeric_limits<float>::epsilon();
  return rms_norm(x, weight, {first_axis("RMSNorm", x, shape_), eps_.value_or(epsilon)});
}

}  // namespace plait::nn
