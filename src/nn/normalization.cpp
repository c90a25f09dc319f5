#include "plait/nn/normalization.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "core/graph/dag.hpp"
#include "nn/modes.hpp"
#include "nn/support.hpp"
#include "ops/convolution/window.hpp"
#include "ops/network/layers.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/nn/init.hpp"
#include "plait/reduction.hpp"

namespace plait::nn {
namespace {

template <class Options>
void check_trailing_norm(std::string_view layer, const Options& present, const Options& given) {
  if (given.normalized_shape.empty()) fail("{}: normalized_shape is empty", layer);
  check_positive(layer, "normalized_shape", std::ranges::min(given.normalized_shape));
  check_unchanged(layer, "elementwise_affine", present.elementwise_affine,
                  given.elementwise_affine);
}

/// The norm ops broadcast their weights, which would hide a weight made for another shape.
void check_weight(std::string_view layer, const Tensor& weight, const Shape& shape) {
  if (weight.defined() && weight.shape() != shape)
    fail("{}: the weight {} is not of the normalized_shape {}", layer, to_string(weight.shape()),
         to_string(shape));
}

/// Whether a batch norm may update num_batches_tracked. It may not in an importer's graph, which is
/// recorded once for both modes.
bool may_count() {
  const Trace* trace = Trace::current();
  return trace == nullptr || trace->mode() == Trace::Mode::modules ||
         RecordedModes::current() != nullptr;
}

/// The first of the trailing axes of x, which must have `shape`.
int first_axis(std::string_view layer, const Tensor& x, const Shape& shape) {
  const int count = static_cast<int>(shape.size());
  if (is_ranked(x) && (x.ndim() < count ||
                       !std::equal(shape.rbegin(), shape.rend(), x.shape().rbegin(), sizes_fit)))
    fail("{}: the input {} must end in the sizes {}", layer, to_string(x.shape()),
         to_string(shape));
  return -count;
}

}  // namespace

ChannelNorm::ChannelNorm(int axes, std::optional<std::int64_t> num_features,
                         const BatchNormNdOptions& options, bool by_sample)
    : Configurable(options),
      axes_(axes),
      num_features_(num_features.value_or(unknown_dim)),
      by_sample_(by_sample) {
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

void ChannelNorm::accept(BatchNormNdOptions& options) {
  check_unchanged(name(), "affine", get_options().affine, options.affine);
}

std::int64_t ChannelNorm::num_features() const {
  const Tensor& sized = weight.defined() ? weight : running_mean;
  return sized.defined() ? sized.shape(0) : num_features_;
}

void ChannelNorm::fit(const Tensor& x) const {
  if (std::ranges::any_of(std::array{weight, bias, running_mean, running_var}, is_unsized))
    initialize(size_to_infer("Lazy" + name(), x, 1 - x.ndim()));
}

Tensor ChannelNorm::by_sample(const Tensor& x) const {
  fit(x);
  const auto& [eps, momentum, affine, tracks] = get_options();
  if (tracks && running_mean.defined() && !is_pinned(*this)) {
    return instance_norm_layer(x, running_mean, running_var, weight, bias, training(),
                               momentum.value_or(0), eps);
  }
  return instance_norm(x, running_mean, running_var, weight, bias,
                       {!tracks || training(), momentum.value_or(0), eps});
}

Tensor ChannelNorm::by_batch(const Tensor& x) const {
  fit(x);
  const auto& [eps, momentum, affine, tracks] = get_options();
  const auto untracked = [&, eps = eps] {
    return batch_norm(x, {}, {}, weight, bias, {.training = true, .eps = eps});
  };
  const bool trains = training();
  const bool counts = trains && tracks && num_batches_tracked.defined() && may_count();
  Tensor y;
  if ((trains && !tracks) || (!running_mean.defined() && !running_var.defined())) {
    y = untracked();
  } else if (counts && !momentum) {
    y = untracked();
    const Tensor wide = widened(as_real(x).detach());
    Shape axes = axes_between(1, x.ndim());
    axes[0] = 0;
    for (const auto& [running, now] :
         {std::pair{running_mean, mean(wide, axes)}, {running_var, var(wide, axes, false, 1)}})
      running.assign(running + (now - running) / (num_batches_tracked + 1));
  } else if (is_pinned(*this)) {
    y = batch_norm(x, running_mean, running_var, weight, bias, {trains, momentum.value_or(0), eps});
  } else {
    y = batch_norm_layer(x, running_mean, running_var, weight, bias, trains, momentum.value_or(0),
                         eps);
  }
  if (counts) num_batches_tracked.assign(num_batches_tracked + 1);
  return y;
}

Tensor ChannelNorm::forward(const Tensor& x) const {
  if (by_sample_)
    return with_spatial_axes(axes_, "instance_norm", x,
                             [this](const Tensor& batch) { return by_sample(batch); });
  if (is_ranked(x) && x.ndim() != axes_ + 2 && (axes_ > 1 || x.ndim() != 2))
    fail("{}: the input must have {}{} axes, but it is {}", name(), axes_ == 1 ? "2 or " : "",
         axes_ + 2, to_string(x.shape()));
  return by_batch(x);
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
                     const GroupNormOptions& options)
    : Configurable(GroupNormLayerOptions{options, num_groups}), num_channels_(num_channels) {
  check_positive("GroupNorm", "num_channels", num_channels);
  set_options(get_options());
  if (!options.affine) return;
  weight = register_parameter("weight", ones(num_channels));
  bias = register_parameter("bias", zeros(num_channels));
}

void GroupNorm::accept(GroupNormLayerOptions& options) {
  check_positive("GroupNorm", "num_groups", options.num_groups);
  if (num_channels() % options.num_groups != 0)
    fail("GroupNorm: {} groups must divide the {} channels", options.num_groups, num_channels());
  check_unchanged("GroupNorm", "affine", get_options().affine, options.affine);
}

Tensor GroupNorm::forward(const Tensor& x) const {
  return group_norm(x, get_options().num_groups, weight, bias, get_options().eps);
}

LayerNorm::LayerNorm(const Ints& normalized_shape, const LayerNormOptions& options)
    : Configurable(WithNormalizedShape<LayerNormOptions>{options, normalized_shape.values()}) {
  set_options(get_options());
  if (!options.elementwise_affine) return;
  weight = register_parameter("weight", ones(normalized_shape));
  if (options.bias) bias = register_parameter("bias", zeros(normalized_shape));
}

void LayerNorm::accept(WithNormalizedShape<LayerNormOptions>& options) {
  check_trailing_norm("LayerNorm", get_options(), options);
  check_unchanged("LayerNorm", "bias", get_options().bias, options.bias);
  check_weight("LayerNorm", weight, options.normalized_shape);
}

Tensor LayerNorm::forward(const Tensor& x) const {
  const auto& options = get_options();
  return layer_norm(x, weight, bias,
                    {first_axis("LayerNorm", x, options.normalized_shape), options.eps});
}

RMSNorm::RMSNorm(const Ints& normalized_shape, const RMSNormOptions& options)
    : Configurable(WithNormalizedShape<RMSNormOptions>{options, normalized_shape.values()}) {
  set_options(get_options());
  if (options.elementwise_affine) weight = register_parameter("weight", ones(normalized_shape));
}

void RMSNorm::accept(WithNormalizedShape<RMSNormOptions>& options) {
  check_trailing_norm("RMSNorm", get_options(), options);
  check_weight("RMSNorm", weight, options.normalized_shape);
}

Tensor RMSNorm::forward(const Tensor& x) const {
  const double epsilon = x.dtype() == DType::float64 ? std::numeric_limits<double>::epsilon()
                                                     : std::numeric_limits<float>::epsilon();
  const auto& options = get_options();
  return rms_norm(
      x, weight,
      {first_axis("RMSNorm", x, options.normalized_shape), options.eps.value_or(epsilon)});
}

}  // namespace plait::nn
