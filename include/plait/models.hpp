// Well-known networks. Each starts with random weights, and has the state_dict keys of its
// published checkpoints. Its children are named as in torchvision, and may be replaced.
#pragma once

#include <cstdint>
#include <optional>

#include "plait/nn.hpp"

namespace plait::nn {

struct ResNetOptions {
  std::int64_t num_classes = 1000;
  std::int64_t in_channels = 3;
};

/// The residual network of He et al. (2015), in the form of torchvision and timm: a bottleneck
/// block has its stride on the 3x3 convolution.
class ResNet : public Module {
 public:
  /// `depth` is 18, 34, 50, 101 or 152.
  explicit ResNet(int depth, const ResNetOptions& options = {});

  /// The logits, [batch, num_classes].
  [[nodiscard]] Tensor forward(const Tensor& x) const override;
  /// The last stage's feature map, which is 32 times smaller than the images on each side.
  [[nodiscard]] Tensor forward_features(const Tensor& x) const;
};

struct EfficientNetOptions {
  std::int64_t num_classes = 1000;
  std::int64_t in_channels = 3;
  /// The dropout before the classifier. The default depends on the variant, from 0.2 to 0.5.
  std::optional<double> dropout{};
  /// In training, a sample skips a block with a probability that rises with depth from 0 toward
  /// this.
  double stochastic_depth_prob = 0.2;
};

/// The network of Tan and Le (2019), in the form of torchvision and timm.
class EfficientNet : public Module {
 public:
  /// `variant` is 0 for B0, up to 7 for B7.
  explicit EfficientNet(int variant = 0, const EfficientNetOptions& options = {});

  /// The logits, [batch, num_classes].
  [[nodiscard]] Tensor forward(const Tensor& x) const override;
  /// The feature map before the pooling.
  [[nodiscard]] Tensor forward_features(const Tensor& x) const;

  /// Renames the state of timm's efficientnet_b0 to b4 to torchvision's keys, which this module
  /// uses. timm's tf_efficientnet has the same keys, but pads differently, so it is a different
  /// network.
  static TensorMap from_timm(const TensorMap& state);
};

}  // namespace plait::nn
