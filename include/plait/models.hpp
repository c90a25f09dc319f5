// Well-known networks. Each starts with random weights, and has the state_dict keys of its
// published checkpoints.
#pragma once

#include <cstdint>
#include <memory>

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

 private:
  Sequential body_;
  std::shared_ptr<Linear> fc_;
};

}  // namespace plait::nn
