#pragma once

#include <cstdint>
#include <optional>

#include "plait/nn/options.hpp"

namespace plait::nn {

struct BatchNormNdOptions {
  double eps = 1e-5;
  /// With none, the running statistics are the average over all batches.
  std::optional<double> momentum = 0.1;
  /// Whether there are a weight and a bias.
  bool affine = true;
  /// Without running statistics, evaluation uses those of its input, as training does.
  /// Turning it off later keeps them for evaluation, and only stops their updates.
  bool track_running_stats = true;
};

struct InstanceNormNdOptions {
  double eps = 1e-5;
  /// With none, the running statistics stay as they are.
  std::optional<double> momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
};

/// What batch norm and instance norm share. Those that are made without `num_features` are lazy.
class ChannelNorm : public Configurable<BatchNormNdOptions> {
 public:
  [[nodiscard]] Tensor forward(const Tensor& x) const override;
  [[nodiscard]] std::int64_t num_features() const;

  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  /// A batch norm's calls in training mode.
  Tensor num_batches_tracked;

 protected:
  ChannelNorm(int axes, std::optional<std::int64_t> num_features, const BatchNormNdOptions& options,
              bool by_sample = false);

 private:
  void initialize(std::int64_t num_features) const;
  [[nodiscard]] std::string name() const;
  void accept(BatchNormNdOptions& options) final;
  /// Gives a lazy layer the state for x.
  void fit(const Tensor& x) const;
  [[nodiscard]] Tensor by_sample(const Tensor& x) const;
  [[nodiscard]] Tensor by_batch(const Tensor& x) const;

  int axes_;
  std::int64_t num_features_;
  bool by_sample_;
};

/// BatchNorm1d takes [batch, channels] too.
template <int Axes>
struct BatchNormNd : ChannelNorm {
  explicit BatchNormNd(std::optional<std::int64_t> num_features,
                       const BatchNormNdOptions& options = {})
      : ChannelNorm(Axes, num_features, options) {}
};
using BatchNorm1d = BatchNormNd<1>;
using BatchNorm2d = BatchNormNd<2>;
using BatchNorm3d = BatchNormNd<3>;

template <int Axes>
struct LazyBatchNormNd : BatchNormNd<Axes> {
  explicit LazyBatchNormNd(const BatchNormNdOptions& options = {})
      : BatchNormNd<Axes>(std::nullopt, options) {}
};
using LazyBatchNorm1d = LazyBatchNormNd<1>;
using LazyBatchNorm2d = LazyBatchNormNd<2>;
using LazyBatchNorm3d = LazyBatchNormNd<3>;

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

struct GroupNormLayerOptions : GroupNormOptions {
  std::int64_t num_groups = 1;
};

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

/// The options of a norm over the last axes, with the sizes that those have.
template <class Options>
struct WithNormalizedShape : Options {
  Shape normalized_shape{};
};

/// Normalises over the last axes, which have `normalized_shape`.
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
  /// The default is the machine epsilon of float32, or of float64 for an input of that.
  std::optional<double> eps{};
  bool elementwise_affine = true;
};

class RMSNorm : public Configurable<WithNormalizedShape<RMSNormOptions>> {
 public:
  explicit RMSNorm(const Ints& normalized_shape, const RMSNormOptions& options = {});
  [[nodiscard]] Tensor forward(const Tensor& x) const override;

  Tensor weight;

 private:
  void accept(WithNormalizedShape<RMSNormOptions>& options) final;
};

}  // namespace plait::nn
