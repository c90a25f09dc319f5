// Linear layers, norms, activations and whole networks.
#include "layers.hpp"

#include "plait/models.hpp"

namespace plait::python {
namespace {

using Size = std::int64_t;

void bind_linear(nb::module_& m) {
  using nn::Linear;
  def_members(
      def_layer(
          m, "Linear", +[](Size in, Size out, bool bias) { return Linear(in, out, {bias}); },
          "in_features"_a, "out_features"_a, "bias"_a = true)
          .def_prop_ro("in_features", &Linear::in_features)
          .def_prop_ro("out_features", &Linear::out_features),
      {{"weight", &Linear::weight}, {"bias", &Linear::bias}});
  def_layer<Linear>(
      m, "LazyLinear", +[](Size out, bool bias) { return nn::LazyLinear(out, {bias}); },
      "out_features"_a, "bias"_a = true);
  def_members(def_layer(
                  m, "Embedding",
                  +[](Size rows, Size size, std::optional<Size> padding_idx) {
                    return nn::Embedding(rows, size, {padding_idx});
                  },
                  "num_embeddings"_a, "embedding_dim"_a, "padding_idx"_a = nb::none()),
              {{"weight", &nn::Embedding::weight}});
}

void bind_channel_norms(nb::module_& m) {
  using nn::ChannelNorm;
  def_members(nb::class_<ChannelNorm, Module>(m, "ChannelNorm"),
              {{"weight", &ChannelNorm::weight},
               {"bias", &ChannelNorm::bias},
               {"running_mean", &ChannelNorm::running_mean},
               {"running_var", &ChannelNorm::running_var},
               {"num_batches_tracked", &ChannelNorm::num_batches_tracked}});
  const auto eps = "eps"_a = nn::BatchNormNdOptions{}.eps;
  const auto momentum = "momentum"_a = nn::BatchNormNdOptions{}.momentum;
  for_each_rank([&]<int Axes>(const std::string& suffix) {
    def_layer<ChannelNorm>(
        m, "BatchNorm" + suffix,
        +[](Size features, double eps, double momentum, bool affine, bool tracks) {
          return nn::BatchNormNd<Axes>(features, {eps, momentum, affine, tracks});
        },
        "num_features"_a, eps, momentum, "affine"_a = true, "track_running_stats"_a = true);
    def_layer<nn::BatchNormNd<Axes>>(
        m, "LazyBatchNorm" + suffix,
        +[](double eps, double momentum, bool affine, bool tracks) {
          return nn::LazyBatchNormNd<Axes>({eps, momentum, affine, tracks});
        },
        eps, momentum, "affine"_a = true, "track_running_stats"_a = true);
    def_layer<ChannelNorm>(
        m, "InstanceNorm" + suffix,
        +[](Size features, double eps, double momentum, bool affine, bool tracks) {
          return nn::InstanceNormNd<Axes>(features, {eps, momentum, affine, tracks});
        },
        "num_features"_a, eps, momentum, "affine"_a = false, "track_running_stats"_a = false);
  });
}

void bind_sample_norms(nb::module_& m) {
  using nn::GroupNorm, nn::LayerNorm, nn::RMSNorm;
  def_members(def_layer(
                  m, "GroupNorm",
                  +[](Size groups, Size channels, double eps, bool affine) {
                    return GroupNorm(groups, channels, {eps, affine});
                  },
                  "num_groups"_a, "num_channels"_a, "eps"_a = nn::GroupNormOptions{}.eps,
                  "affine"_a = true),
              {{"weight", &GroupNorm::weight}, {"bias", &GroupNorm::bias}});
  def_members(def_layer(
                  m, "LayerNorm",
                  +[](const Ints& shape, double eps, bool affine, bool bias) {
                    return LayerNorm(shape, {eps, affine, bias});
                  },
                  "normalized_shape"_a, "eps"_a = nn::LayerNormOptions{}.eps,
                  "elementwise_affine"_a = true, "bias"_a = true),
              {{"weight", &LayerNorm::weight}, {"bias", &LayerNorm::bias}});
  def_members(def_layer(
                  m, "RMSNorm",
                  +[](const Ints& shape, std::optional<double> eps, bool affine) {
                    return RMSNorm(shape, {eps, affine});
                  },
                  "normalized_shape"_a, "eps"_a = nb::none(), "elementwise_affine"_a = true),
              {{"weight", &RMSNorm::weight}});
}

/// Tensors are values, so PyTorch's `inplace` is taken and changes nothing.
template <class Layer, class... Args, class... Named>
void def_activation(nb::module_& m, const char* name, const Named&... named) {
  def_layer(
      m, name, +[](Args... args, bool /*inplace*/) { return Layer(args...); }, named...,
      "inplace"_a = false);
}

void bind_activations(nb::module_& m) {
  def_activation<nn::ReLU>(m, "ReLU");
  def_activation<nn::ReLU6>(m, "ReLU6");
  def_activation<nn::SELU>(m, "SELU");
  def_activation<nn::SiLU>(m, "SiLU");
  def_activation<nn::Mish>(m, "Mish");
  def_activation<nn::Hardsigmoid>(m, "Hardsigmoid");
  def_activation<nn::Hardswish>(m, "Hardswish");
  def_activation<nn::LeakyReLU, double>(m, "LeakyReLU", "negative_slope"_a = 0.01);
  def_activation<nn::ELU, double>(m, "ELU", "alpha"_a = 1.0);
  def_activation<nn::CELU, double>(m, "CELU", "alpha"_a = 1.0);
  def_activation<nn::Hardtanh, double, double>(m, "Hardtanh", "min_val"_a = -1.0,
                                               "max_val"_a = 1.0);
  def_activation<nn::Threshold, double, double>(m, "Threshold", "threshold"_a, "value"_a);
  def_activation<nn::Dropout, double>(m, "Dropout", "p"_a = 0.5);
  def_activation<nn::Dropout1d, double>(m, "Dropout1d", "p"_a = 0.5);
  def_activation<nn::Dropout2d, double>(m, "Dropout2d", "p"_a = 0.5);
  def_activation<nn::Dropout3d, double>(m, "Dropout3d", "p"_a = 0.5);

  def_layer(m, "Sigmoid", construct<nn::Sigmoid>);
  def_layer(m, "LogSigmoid", construct<nn::LogSigmoid>);
  def_layer(m, "Softsign", construct<nn::Softsign>);
  def_layer(m, "Tanh", construct<nn::Tanh>);
  def_layer(m, "Tanhshrink", construct<nn::Tanhshrink>);
  def_layer(m, "GELU", construct<nn::GELU, GeluApproximation>, "approximate"_a = "none");
  def_layer(m, "Softplus", construct<nn::Softplus, double>, "beta"_a = 1.0);
  def_layer(m, "Hardshrink", construct<nn::Hardshrink, double>, "lambd"_a = 0.5);
  def_layer(m, "Softshrink", construct<nn::Softshrink, double>, "lambd"_a = 0.5);
  def_layer(m, "GLU", construct<nn::GLU, int>, "dim"_a = -1);
  def_layer(m, "Softmax", construct<nn::Softmax, int>, "dim"_a = -1);
  def_layer(m, "LogSoftmax", construct<nn::LogSoftmax, int>, "dim"_a = -1);
  def_members(def_layer(m, "PReLU", construct<nn::PReLU, Size, double>, "num_parameters"_a = 1,
                        "init"_a = 0.25),
              {{"weight", &nn::PReLU::weight}});
}

void bind_networks(nb::module_& m) {
  using nn::EfficientNet, nn::ResNet;
  const auto classes = "num_classes"_a = nn::ResNetOptions{}.num_classes;
  const auto channels = "in_channels"_a = nn::ResNetOptions{}.in_channels;
  def_layer(
      m, "ResNet",
      +[](int depth, Size classes, Size channels) { return ResNet(depth, {classes, channels}); },
      "depth"_a, nb::kw_only(), classes, channels, "`depth` is 18, 34, 50, 101 or 152.")
      .def("forward_features",
           wrap([](const ResNet& self, const Tensor& x) { return self.forward_features(x); }),
           "x"_a, "The feature map before the pooling.");
  def_layer(
      m, "EfficientNet",
      +[](int variant, Size classes, Size channels, std::optional<double> dropout, double skips) {
        return EfficientNet(variant, {classes, channels, dropout, skips});
      },
      "variant"_a = 0, nb::kw_only(), classes, channels, "dropout"_a = nb::none(),
      "stochastic_depth_prob"_a = nn::EfficientNetOptions{}.stochastic_depth_prob,
      "`variant` is 0 for B0, up to 7 for B7.")
      .def("forward_features",
           wrap([](const EfficientNet& self, const Tensor& x) { return self.forward_features(x); }),
           "x"_a, "The feature map before the pooling.")
      .def_static("from_timm", wrap(&EfficientNet::from_timm), "state"_a,
                  "The state of timm's efficientnet_b0 to b4, under this module's keys.");
}

}  // namespace

void bind_layers(nb::module_& m) {
  bind_linear(m);
  bind_channel_norms(m);
  bind_sample_norms(m);
  bind_activations(m);
  bind_networks(m);
  def_layer(m, "Identity", construct<nn::Identity>);
  def_layer(m, "Flatten", construct<nn::Flatten, int, int>, "start_dim"_a = 1, "end_dim"_a = -1);
  def_layer(m, "Unflatten", construct<nn::Unflatten, int, const Ints&>, "dim"_a,
            "unflattened_size"_a);
}

}  // namespace plait::python
