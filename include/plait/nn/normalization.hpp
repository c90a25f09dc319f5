#pragma once

#include <cstdint>
#include <optional>

#include "plait/nn/options.hpp"

namespace plait::nn {

struct BatchNormNdOptions {
  double eps = 1e-5;
  /// With nullopt, the running statistics are the average over all batches.
  std::optional<double> momentum = 0.1;
  /// Whether the layer has a weight and a bias.
  bool affine = true;
  /// Without running statistics, evaluation uses the statistics of its input, as training does.
  /// Turning this off after construction keeps them for evaluation, and only stops their updates.
  bool track_running_stats = true;
};

struct InstanceNormNdOptions {
  double eps = 1e-5;
  /// With nullopt, the running statistics are never updated.
  std::optional<double> momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
};

/// The base of batch norm and instance norm. A layer constructed without `num_features` is lazy.
class ChannelNorm : public Configurable<BatchNormNdOptions> {
 public:
  [[nodiscard]] Tensor forward(const Tensor& x) const override;
  [[nodiscard]] std::int64_t num_features() const;

  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  /// The number of calls of a batch norm in training mode.
  Tensor num_batches_tracked;

 protected:
  ChannelNorm(int axes, std::optional<std::int64_t> num_features, const BatchNormNdOptions& options,
              bool by_sample = false);

 private:
  void initialize(std::int64_t num_features) const;
  [[nodiscard]] std::string name() const;
  void accept(BatchNormNdOptions& options) final;
  /// Creates the state of a lazy layer, to fit x.
  void fit(const Tensor& x) const;
  [[nodiscard]] Tensor by_sample(const Tensor& x) const;
  [[nodiscard]] Tensor by_batch(const Tensor& x) const;

  int axes_;
  std::int64_t num_features_;
  bool by_sample_;
};

/// batch_norm() as a layer, with `Axes` spatial axes. BatchNorm1d also takes [batch, channels].
template <int Axes>
struct BatchNormNd : ChannelNorm {
  explicit BatchNormNd(std::optional<std::int64_t> num_features,
                       const BatchNormNdOptions& options = {})
      : ChannelNorm(Axes, num_features, options) {}
};
using BatchNorm1d = BatchNormNd<1>;
using BatchNorm2d = BatchNormNd<2>;
using BatchNorm3d = BatchNormNd<3>;

/// A BatchNormNd that takes `num_features` from its first input.
template <int Axes>
struct LazyBatchNormNd : BatchNormNd<Axes> {
  explicit LazyBatchNormNd(const BatchNormNdOptions& options = {})
      : BatchNormNd<Axes>(std::nullopt, options) {}
};
using LazyBatchNorm1d = LazyBatchNormNd<1>;
using LazyBatchNorm2d = LazyBatchNormNd<2>;
using LazyBatchNorm3d = LazyBatchNormNd<3>;

/// instance_norm() as a layer, with `Axes` spatial axes.
template <int Axes>
struct InstanceNormNd : ChannelNorm {
  explicit InstanceNormNd(std::optional<std::int64_t> num_features,
                          const InstanceNormNdOptions& options = {})
      : ChannelNorm(Axes, num_features,
                    {options.eps, options.momentum, options.affine, options.track_running_stats},
                    true) {}
};
using InstanceNorm1d = InstanceNormNd<1>;
using InstanceNorm2d = InstanceNormNd<2>;
using InstanceNorm3d = InstanceNormNd<3>;

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

/// The options that a GroupNorm's get_options() and set_options() use.
struct GroupNormLayerOptions : GroupNormOptions {
  std::int64_t num_groups = 1;
};

/// group_norm() as a layer.
class GroupNorm : public Configurable<GroupNormLayerOptions> {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
            const GroupNormOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;
  [[nodiscard]] std::int64_t num_channels() const {
    return weight.defined() ? weight.size() : num_channels_;
  }

  Tensor weight;
  Tensor bias;

 private:
  void accept(GroupNormLayerOptions& options) final;

  std::int64_t num_channels_;
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

/// The options of a norm over the last axes, together with the sizes of those axes.
template <class Options>
struct WithNormalizedShape : Options {
  Shape normalized_shape{};
};

/// layer_norm() as a layer, over the last axes, which have `normalized_shape`.
class LayerNorm : public Configurable<WithNormalizedShape<LayerNormOptions>> {
 public:
  explicit LayerNorm(const Ints& normalized_shape, const LayerNormOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

  Tensor weight;
  Tensor bias;

 private:
  void accept(WithNormalizedShape<LayerNormOptions>& options) final;
};

struct RMSNormOptions {
  /// The default is the machine epsilon of float32, or of float64 for a float64 input.
  std::optional<double> eps{};
  bool elementwise_affine = true;
};

/// rms_norm() as a layer, over the last axes, which have `normalized_shape`.
class RMSNorm : public Configurable<WithNormalizedShape<RMSNormOptions>> {
 public:
  explicit RMSNorm(const Ints& normalized_shape, const RMSNormOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

  Tensor weight;

 private:
  void accept(WithNormalizedShape<RMSNormOptions>& options) final;
};

}  // namespace plait::nn
