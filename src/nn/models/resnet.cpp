// ResNet: a stem, four stages of residual blocks, and a linear classifier.
#include <algorithm>
#include <array>
#include <string>

#include "core/support/fail.hpp"
#include "plait/elementwise.hpp"
#include "plait/models.hpp"

namespace plait::nn {
namespace {

struct ResNetVariant {
  int depth;
  bool bottleneck;
  std::array<int, 4> blocks;
};
constexpr auto resnet_variants = std::to_array<ResNetVariant>({
    {18, false, {2, 2, 2, 2}},
    {34, false, {3, 4, 6, 3}},
    {50, true, {3, 4, 6, 3}},
    {101, true, {3, 4, 23, 3}},
    {152, true, {3, 8, 36, 3}},
});

/// The channels of the stem and of the first stage. Each further stage doubles them.
constexpr std::int64_t base_width = 64;
/// A bottleneck block's output channels over its inner channels.
constexpr std::int64_t bottleneck_expansion = 4;

struct ConvSpec {
  std::int64_t channels;
  std::int64_t kernel;
  std::int64_t stride = 1;
};

/// The weights have the variance that He et al. chose, 2 / fan-out.
std::shared_ptr<Conv2d> resnet_conv(std::int64_t in_channels, const ConvSpec& shape) {
  const auto [channels, kernel, stride] = shape;
  auto conv = std::make_shared<Conv2d>(
      in_channels, channels, kernel,
      ConvNdOptions{.stride = stride, .padding = kernel / 2, .bias = false});
  init::kaiming_uniform_(conv->weight, {.mode = init::FanMode::fan_out});
  return conv;
}

/// Registers a convolution and its batch norm as "conv<number>" and "bn<number>".
void add_conv_norm(Module& owner, int number, std::int64_t in_channels, const ConvSpec& shape) {
  owner.register_module(fmt::format("conv{}", number), resnet_conv(in_channels, shape));
  owner.register_module(fmt::format("bn{}", number), std::make_shared<BatchNorm2d>(shape.channels));
}

Tensor apply_conv_norm(const Module& owner, int number, const Tensor& x) {
  return owner.child(fmt::format("bn{}", number))(owner.child(fmt::format("conv{}", number))(x));
}

class Block : public Module {
 public:
  Block(std::int64_t in_channels, const std::vector<ConvSpec>& convs) {
    std::int64_t channels = in_channels;
    std::int64_t stride = 1;
    for (const ConvSpec& conv : convs) {
      add_conv_norm(*this, ++count_, channels, conv);
      channels = conv.channels;
      stride *= conv.stride;
    }
    if (channels != in_channels || stride != 1) {
      register_module("downsample",
                      std::make_shared<Sequential>(resnet_conv(in_channels, {channels, 1, stride}),
                                                   BatchNorm2d(channels)));
    }
  }

  [[nodiscard]] Tensor forward(const Tensor& x) const override {
    const std::shared_ptr<Module> downsample = find_child("downsample");
    const Tensor shortcut = downsample ? (*downsample)(x) : x;
    Tensor y = apply_conv_norm(*this, 1, x);
    for (int number = 2; number <= count_; ++number) y = apply_conv_norm(*this, number, relu(y));
    return relu(y + shortcut);
  }

 private:
  int count_ = 0;
};

std::vector<ConvSpec> block_convs(bool bottleneck, std::int64_t width, std::int64_t stride) {
  if (bottleneck) return {{width, 1}, {width, 3, stride}, {width * bottleneck_expansion, 1}};
  return {{width, 3, stride}, {width, 3}};
}

}  // namespace

ResNet::ResNet(int depth, const ResNetOptions& options) {
  const auto* variant = std::ranges::find(resnet_variants, depth, &ResNetVariant::depth);
  if (variant == resnet_variants.end()) {
    fail("ResNet: depth must be 18, 34, 50, 101 or 152, not {}", depth);
  }

  add_conv_norm(*this, 1, options.in_channels, {.channels = base_width, .kernel = 7, .stride = 2});
  register_module("relu", std::make_shared<ReLU>());
  register_module("maxpool",
                  std::make_shared<MaxPool2d>(3, PoolOptions{.stride = 2, .padding = 1}));

  std::int64_t channels = base_width;
  for (std::size_t stage = 0; stage < variant->blocks.size(); ++stage) {
    const auto blocks = std::make_shared<Sequential>();
    for (int block = 0; block < variant->blocks.at(stage); ++block) {
      const std::int64_t stride = stage > 0 && block == 0 ? 2 : 1;
      const auto convs = block_convs(variant->bottleneck, base_width << stage, stride);
      blocks->append(Block(channels, convs));
      channels = convs.back().channels;
    }
    register_module(fmt::format("layer{}", stage + 1), blocks);
  }
  register_module("avgpool", std::make_shared<AdaptiveAvgPool2d>(1));
  register_module("fc", std::make_shared<Linear>(channels, options.num_classes));
}

Tensor ResNet::forward_features(const Tensor& x) const {
  Tensor y = apply_conv_norm(*this, 1, x);
  for (const char* name : {"relu", "maxpool", "layer1", "layer2", "layer3", "layer4"})
    y = child(name)(y);
  return y;
}

Tensor ResNet::forward(const Tensor& x) const {
  return child("fc")(child("avgpool")(forward_features(x)).flatten(1));
}

}  // namespace plait::nn
