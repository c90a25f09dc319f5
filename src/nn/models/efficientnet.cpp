// EfficientNet: a stem, seven stages of inverted residual blocks, a wide 1x1 convolution and a
// linear classifier.
#include <array>
#include <cmath>
#include <map>
#include <string>

#include "nn/modes.hpp"
#include "nn/support.hpp"
#include "plait/models.hpp"

namespace plait::nn {
namespace {

/// How much wider and deeper than B0 a variant is.
struct Variant {
  double width;
  double depth;
  double dropout;
  BatchNormNdOptions norm{};
};
/// The weights of the largest variants were trained in TensorFlow, with its defaults for batch
/// norm.
constexpr BatchNormNdOptions ported{.eps = 1e-3, .momentum = 0.01};
constexpr auto variants = std::to_array<Variant>({
    {1.0, 1.0, 0.2},
    {1.0, 1.1, 0.2},
    {1.1, 1.2, 0.3},
    {1.2, 1.4, 0.3},
    {1.4, 1.8, 0.4},
    {1.6, 2.2, 0.4, ported},
    {1.8, 2.6, 0.5, ported},
    {2.0, 3.1, 0.5, ported},
});

struct Stage {
  std::int64_t expansion;
  std::int64_t kernel;
  /// The stride of the stage's first block.
  std::int64_t stride;
  std::int64_t channels;
  int blocks;
};
constexpr auto stages = std::to_array<Stage>({
    {1, 3, 1, 16, 1},
    {6, 3, 2, 24, 2},
    {6, 5, 2, 40, 2},
    {6, 3, 2, 80, 3},
    {6, 5, 1, 112, 3},
    {6, 5, 2, 192, 4},
    {6, 3, 1, 320, 1},
});
constexpr std::int64_t stem_channels = 32;
/// The head's channels over the last stage's, and a block's input channels over its squeezed
/// channels.
constexpr std::int64_t head_expansion = 4;
constexpr std::int64_t squeeze_ratio = 4;

/// Rounds to the nearest multiple of 8, or up to the next if that would lose more than a tenth.
std::int64_t scaled_channels(std::int64_t channels, const Variant& variant) {
  constexpr std::int64_t unit = 8;
  const double exact = static_cast<double>(channels) * variant.width;
  const std::int64_t nearest = unit * std::llround(exact / unit);
  return static_cast<double>(nearest) < 0.9 * exact ? nearest + unit : nearest;
}

int scaled_blocks(const Stage& stage, const Variant& variant) {
  return static_cast<int>(std::ceil(stage.blocks * variant.depth));
}

std::shared_ptr<Conv2d> make_conv(std::int64_t in, std::int64_t out, std::int64_t kernel,
                                  const ConvNdOptions& options) {
  auto conv = std::make_shared<Conv2d>(in, out, kernel, options);
  init::kaiming_normal_(conv->weight, {.mode = init::FanMode::fan_out});
  if (options.bias) init::zeros_(conv->bias);
  return conv;
}

struct ConvShape {
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t groups = 1;
  bool activates = true;
};

Sequential conv_norm(const Variant& variant, std::int64_t in, std::int64_t out,
                     const ConvShape& shape) {
  const ConvNdOptions options{
      .stride = shape.stride, .padding = shape.kernel / 2, .groups = shape.groups, .bias = false};
  Sequential layers(make_conv(in, out, shape.kernel, options), BatchNorm2d(out, variant.norm));
  if (shape.activates) layers.append(SiLU());
  return layers;
}

/// Scales each channel by a gate that two small layers compute from the means of all channels.
class SqueezeExcitation : public Module {
 public:
  SqueezeExcitation(std::int64_t channels, std::int64_t squeezed) {
    register_module("fc1", make_conv(channels, squeezed, 1, {}));
    register_module("fc2", make_conv(squeezed, channels, 1, {}));
  }

  [[nodiscard]] Tensor forward(const Tensor& x) const override {
    return x * sigmoid(child("fc2")(silu(child("fc1")(adaptive_avg_pool2d(x, 1)))));
  }
};

class MBConv : public Module {
 public:
  /// Stochastic depth: in training, a sample skips the block with probability `drop`.
  MBConv(const Variant& variant, std::int64_t in, const Stage& stage, double drop)
      : is_residual_(stage.stride == 1 && stage.channels == in), drop_(drop) {
    const std::int64_t wide = in * stage.expansion;
    const auto block = register_module("block", std::make_shared<Sequential>());
    if (wide != in) block->append(conv_norm(variant, in, wide, {}));
    block->append(conv_norm(variant, wide, wide, {stage.kernel, stage.stride, wide}));
    block->append(SqueezeExcitation(wide, in / squeeze_ratio));
    block->append(conv_norm(variant, wide, stage.channels, {.activates = false}));
  }

  [[nodiscard]] Tensor forward(const Tensor& x) const override {
    const Tensor y = child("block")(x);
    return is_residual_ ? dropout_in(*this, y, drop_, {1, 2, 3}) + x : y;
  }

 private:
  bool is_residual_;
  double drop_;
};

using Names = std::map<std::string_view, std::string_view>;

/// `key` with its prefix renamed, or unchanged if no prefix in `names` matches.
std::string renamed(std::string_view key, const Names& names) {
  for (const auto& [theirs, ours] : names) {
    if (key.starts_with(theirs)) return fmt::format("{}{}", ours, key.substr(theirs.size()));
  }
  return std::string(key);
}

std::string from_timm_key(const std::string& key) {
  static const Names ends{
      {"conv_stem.", "features.0.0."},
      {"bn1.", "features.0.1."},
      {"conv_head.", "features.8.0."},
      {"bn2.", "features.8.1."},
      {"classifier.weight", "classifier.1.weight"},
      {"classifier.bias", "classifier.1.bias"},
  };
  static const Names first_stage{
      {"conv_dw.", "0.0."},          {"bn1.", "0.1."},     {"se.conv_reduce.", "1.fc1."},
      {"se.conv_expand.", "1.fc2."}, {"conv_pw.", "2.0."}, {"bn2.", "2.1."},
  };
  static const Names later_stages{
      {"conv_pw.", "0.0."},          {"bn1.", "0.1."},
      {"conv_dw.", "1.0."},          {"bn2.", "1.1."},
      {"se.conv_reduce.", "2.fc1."}, {"se.conv_expand.", "2.fc2."},
      {"conv_pwl.", "3.0."},         {"bn3.", "3.1."},
  };
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    const std::string start = fmt::format("blocks.{}.", stage);
    const std::size_t dot = key.find('.', start.size());
    if (!key.starts_with(start) || dot == std::string::npos) continue;
    return fmt::format("features.{}.{}.block.{}", stage + 1,
                       key.substr(start.size(), dot - start.size()),
                       renamed(key.substr(dot + 1), stage == 0 ? first_stage : later_stages));
  }
  return renamed(key, ends);
}

}  // namespace

EfficientNet::EfficientNet(int variant, const EfficientNetOptions& options) {
  if (variant < 0 || variant >= std::ssize(variants))
    fail("EfficientNet: the variant must be from 0 to 7, not {}", variant);
  check_probability("EfficientNet", "stochastic_depth_prob", options.stochastic_depth_prob);
  const Variant& scale = variants.at(variant);
  int total = 0;
  for (const Stage& stage : stages) total += scaled_blocks(stage, scale);

  const auto features = register_module("features", std::make_shared<Sequential>());
  std::int64_t channels = scaled_channels(stem_channels, scale);
  features->append(conv_norm(scale, options.in_channels, channels, {.kernel = 3, .stride = 2}));
  int number = 0;
  for (Stage stage : stages) {
    stage.channels = scaled_channels(stage.channels, scale);
    Sequential blocks;
    for (int block = 0; block < scaled_blocks(stage, scale); ++block) {
      blocks.append(
          MBConv(scale, channels, stage, options.stochastic_depth_prob * number++ / total));
      channels = stage.channels;
      stage.stride = 1;
    }
    features->append(blocks);
  }
  features->append(conv_norm(scale, channels, head_expansion * channels, {}));

  const Linear head(head_expansion * channels, options.num_classes);
  const double bound = 1 / std::sqrt(options.num_classes);
  init::uniform_(head.weight, -bound, bound);
  init::zeros_(head.bias);
  register_module("avgpool", std::make_shared<AdaptiveAvgPool2d>(1));
  register_module("classifier", std::make_shared<Sequential>(
                                    Dropout(options.dropout.value_or(scale.dropout)), head));
}

Tensor EfficientNet::forward_features(const Tensor& x) const { return child("features")(x); }

Tensor EfficientNet::forward(const Tensor& x) const {
  return child("classifier")(child("avgpool")(forward_features(x)).flatten(1));
}

TensorMap EfficientNet::from_timm(const TensorMap& state) {
  TensorMap ours;
  for (const auto& [key, value] : state) ours.emplace(from_timm_key(key), value);
  return ours;
}

}  // namespace plait::nn
