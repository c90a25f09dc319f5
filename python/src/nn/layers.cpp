// Linear layers, norms, activations and whole networks.
#include "nn/layers.hpp"

#include "core/inplace.hpp"
#include "plait/models.hpp"

namespace plait::python {
namespace {

using Size = std::int64_t;

void bind_linear(nb::module_& m) {
  using nn::Embedding, nn::Linear;
  attributes_of(def_layer(
                    m, "Linear",
                    +[](Size in, Size out, bool bias) { return Linear(in, out, {bias}); },
                    "in_features"_a, "out_features"_a, "bias"_a = true))
      .fixed("in_features", &Linear::in_features)
      .fixed("out_features", &Linear::out_features)
      .variable("weight", &Linear::weight)
      .variable("bias", &Linear::bias);
  def_layer<Linear>(
      m, "LazyLinear", +[](Size out, bool bias) { return nn::LazyLinear(out, {bias}); },
      "out_features"_a, "bias"_a = true);
  attributes_of(def_layer(
                    m, "Embedding",
                    +[](Size rows, Size size, std::optional<Size> padding_idx) {
                      return Embedding(rows, size, {padding_idx});
                    },
                    "num_embeddings"_a, "embedding_dim"_a, "padding_idx"_a = nb::none()))
      .option("padding_idx", &nn::EmbeddingOptions::padding_idx)
      .fixed("num_embeddings", &Embedding::num_embeddings)
      .fixed("embedding_dim", &Embedding::embedding_dim)
      .constant("max_norm", no_value)
      .constant("norm_type", 2.0)
      .constant("scale_grad_by_freq", false)
      .constant("sparse", false)
      .variable("weight", &Embedding::weight);
}

void bind_channel_norms(nb::module_& m) {
  using nn::ChannelNorm;
  using Options = nn::BatchNormNdOptions;
  using Momentum = std::optional<double>;
  attributes_of(nb::class_<ChannelNorm, Module>(m, "ChannelNorm"))
      .option("eps", &Options::eps)
      .option("momentum", &Options::momentum)
      .option("track_running_stats", &Options::track_running_stats)
      .fixed("affine", &Options::affine)
      .fixed("num_features", &ChannelNorm::num_features)
      .variable("weight", &ChannelNorm::weight)
      .variable("bias", &ChannelNorm::bias)
      .variable("running_mean", &ChannelNorm::running_mean)
      .variable("running_var", &ChannelNorm::running_var)
      .variable("num_batches_tracked", &ChannelNorm::num_batches_tracked);
  const auto eps = "eps"_a = Options{}.eps;
  const auto momentum = "momentum"_a.none() = *Options{}.momentum;
  for_each_rank([&]<int Axes>(const std::string& suffix) {
    def_layer<ChannelNorm>(
        m, "BatchNorm" + suffix,
        +[](Size features, double eps, Momentum momentum, bool affine, bool tracks) {
          return nn::BatchNormNd<Axes>(features, {eps, momentum, affine, tracks});
        },
        "num_features"_a, eps, momentum, "affine"_a = true, "track_running_stats"_a = true);
    def_layer<nn::BatchNormNd<Axes>>(
        m, "LazyBatchNorm" + suffix,
        +[](double eps, Momentum momentum, bool affine, bool tracks) {
          return nn::LazyBatchNormNd<Axes>({eps, momentum, affine, tracks});
        },
        eps, momentum, "affine"_a = true, "track_running_stats"_a = true);
    def_layer<ChannelNorm>(
        m, "InstanceNorm" + suffix,
        +[](Size features, double eps, Momentum momentum, bool affine, bool tracks) {
          return nn::InstanceNormNd<Axes>(features, {eps, momentum, affine, tracks});
        },
        "num_features"_a, eps, momentum, "affine"_a = false, "track_running_stats"_a = false);
  });
}

/// What LayerNorm and RMSNorm share.
template <class Layer>
Attributes<Layer> def_trailing_norm(const nb::class_<Layer, Module>& type) {
  using Options = std::remove_cvref_t<decltype(std::declval<Layer>().get_options())>;
  return attributes_of(type)
      .option("normalized_shape", &Options::normalized_shape)
      .option("eps", &Options::eps)
      .fixed("elementwise_affine", &Options::elementwise_affine)
      .variable("weight", &Layer::weight);
}

void bind_sample_norms(nb::module_& m) {
  using nn::GroupNorm, nn::LayerNorm, nn::RMSNorm;
  attributes_of(def_layer(
                    m, "GroupNorm",
                    +[](Size groups, Size channels, double eps, bool affine) {
                      return GroupNorm(groups, channels, {eps, affine});
                    },
                    "num_groups"_a, "num_channels"_a, "eps"_a = nn::GroupNormOptions{}.eps,
                    "affine"_a = true))
      .option("num_groups", &nn::GroupNormLayerOptions::num_groups)
      .option("eps", &nn::GroupNormOptions::eps)
      .fixed("affine", &nn::GroupNormOptions::affine)
      .fixed("num_channels", &GroupNorm::num_channels)
      .variable("weight", &GroupNorm::weight)
      .variable("bias", &GroupNorm::bias);
  def_trailing_norm(def_layer(
                        m, "LayerNorm",
                        +[](const Ints& shape, double eps, bool affine, bool bias) {
                          return LayerNorm(shape, {eps, affine, bias});
                        },
                        "normalized_shape"_a, "eps"_a = nn::LayerNormOptions{}.eps,
                        "elementwise_affine"_a = true, "bias"_a = true))
      .variable("bias", &LayerNorm::bias);
  def_trailing_norm(def_layer(
      m, "RMSNorm",
      +[](const Ints& shape, std::optional<double> eps, bool affine) {
        return RMSNorm(shape, {eps, affine});
      },
      "normalized_shape"_a, "eps"_a = nb::none(), "elementwise_affine"_a = true));
}

nb::object forward_in_place(nb::pointer_and_handle<Module> self, Arg<Tensor> input) {
  const Tensor x = input;
  const Tensor result = without_gil([&] { return self.p->forward(x); });
  const auto* dropout = dynamic_cast<const nn::Dropout*>(self.p);
  const bool writes = nb::bool_(self.h.attr("inplace")) &&
                      (dropout == nullptr || (dropout->training() && dropout->get_options().p > 0));
  return writes ? write_in_place(input.object, result) : nb::cast(result);
}

/// A layer whose last argument is `inplace`.
template <class Layer, class... Args, class... Named>
Attributes<Layer> def_activation(nb::module_& m, const char* name, const Named&... named) {
  nb::class_<Layer, Module> type(m, name);
  type.def(
          "__init__",
          [](nb::pointer_and_handle<Layer> self, Args... args, bool inplace) {
            new (self.p) Layer(args...);
            self.h.attr("inplace") = inplace;
          },
          named..., "inplace"_a = false)
      .def("forward", &forward_in_place, "x"_a,
           nb::sig("def forward(self, x: plait._types.TensorLike) -> plait._core.Tensor"));
  def_flag(type, "inplace");
  return attributes_of(type);
}

void bind_activations(nb::module_& m) {
  def_activation<nn::ReLU>(m, "ReLU");
  def_activation<nn::ReLU6>(m, "ReLU6").constant("min_val", 0.0).constant("max_val", 6.0);
  def_activation<nn::SELU>(m, "SELU");
  def_activation<nn::SiLU>(m, "SiLU");
  def_activation<nn::Mish>(m, "Mish");
  def_activation<nn::Hardsigmoid>(m, "Hardsigmoid");
  def_activation<nn::Hardswish>(m, "Hardswish");
  def_activation<nn::LeakyReLU, double>(m, "LeakyReLU", "negative_slope"_a = 0.01)
      .option("negative_slope", &nn::LeakyReLUOptions::negative_slope);
  def_activation<nn::ELU, double>(m, "ELU", "alpha"_a = 1.0)
      .option("alpha", &nn::ELUOptions::alpha);
  def_activation<nn::CELU, double>(m, "CELU", "alpha"_a = 1.0)
      .option("alpha", &nn::ELUOptions::alpha);
  def_activation<nn::Hardtanh, double, double>(m, "Hardtanh", "min_val"_a = -1.0, "max_val"_a = 1.0)
      .option("min_val", &nn::HardtanhOptions::min_val)
      .option("max_val", &nn::HardtanhOptions::max_val);
  def_activation<nn::Threshold, double, double>(m, "Threshold", "threshold"_a, "value"_a)
      .option("threshold", &nn::ThresholdOptions::threshold)
      .option("value", &nn::ThresholdOptions::value);
  for (const nb::handle dropout :
       {def_activation<nn::Dropout, double>(m, "Dropout", "p"_a = 0.5).type,
        def_activation<nn::Dropout1d, double>(m, "Dropout1d", "p"_a = 0.5).type,
        def_activation<nn::Dropout2d, double>(m, "Dropout2d", "p"_a = 0.5).type,
        def_activation<nn::Dropout3d, double>(m, "Dropout3d", "p"_a = 0.5).type}) {
    Attributes<nn::Dropout>{dropout}.option("p", &nn::DropoutOptions::p);
  }

  def_layer(m, "Sigmoid", construct<nn::Sigmoid>);
  def_layer(m, "LogSigmoid", construct<nn::LogSigmoid>);
  def_layer(m, "Softsign", construct<nn::Softsign>);
  def_layer(m, "Tanh", construct<nn::Tanh>);
  def_layer(m, "Tanhshrink", construct<nn::Tanhshrink>);
  attributes_of(
      def_layer(m, "GELU", construct<nn::GELU, GeluApproximation>, "approximate"_a = "none"))
      .option("approximate", &nn::GELUOptions::approximate);
  attributes_of(def_layer(m, "Softplus", construct<nn::Softplus, double>, "beta"_a = 1.0))
      .option("beta", &nn::SoftplusOptions::beta)
      .constant("threshold", 20.0);
  attributes_of(def_layer(m, "Hardshrink", construct<nn::Hardshrink, double>, "lambd"_a = 0.5))
      .option("lambd", &nn::ShrinkOptions::lambd);
  attributes_of(def_layer(m, "Softshrink", construct<nn::Softshrink, double>, "lambd"_a = 0.5))
      .option("lambd", &nn::ShrinkOptions::lambd);
  attributes_of(def_layer(m, "GLU", construct<nn::GLU, int>, "dim"_a = -1))
      .option("dim", &nn::GLUOptions::dim);
  using Dim = std::optional<int>;
  attributes_of(def_layer(m, "Softmax", construct<nn::Softmax, Dim>, "dim"_a = nb::none()))
      .option("dim", &nn::SoftmaxOptions::dim);
  attributes_of(def_layer(m, "LogSoftmax", construct<nn::LogSoftmax, Dim>, "dim"_a = nb::none()))
      .option("dim", &nn::SoftmaxOptions::dim);
  attributes_of(def_layer(m, "PReLU", construct<nn::PReLU, Size, double>, "num_parameters"_a = 1,
                          "init"_a = 0.25))
      .fixed("num_parameters", &nn::PReLU::num_parameters)
      .fixed("init", &nn::PReLU::init)
      .variable("weight", &nn::PReLU::weight);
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

void keep_children(nb::handle self, const Module& module) {
  for (const auto& [name, child] : module.named_children()) {
    const nb::object wrapper = nb::cast(child);
    if (!nb::hasattr(self.type(), name.c_str())) self.attr("__dict__")[name.c_str()] = wrapper;
    keep_children(wrapper, *child);
  }
}

void bind_layers(nb::module_& m) {
  bind_linear(m);
  bind_channel_norms(m);
  bind_sample_norms(m);
  bind_activations(m);
  bind_networks(m);
  def_layer(m, "Identity", construct<nn::Identity>);
  attributes_of(def_layer(m, "Flatten", construct<nn::Flatten, int, int>, "start_dim"_a = 1,
                          "end_dim"_a = -1))
      .option("start_dim", &nn::FlattenOptions::start_dim)
      .option("end_dim", &nn::FlattenOptions::end_dim);
  attributes_of(def_layer(m, "Unflatten", construct<nn::Unflatten, int, const Ints&>, "dim"_a,
                          "unflattened_size"_a))
      .option("dim", &nn::UnflattenOptions::dim)
      .option("unflattened_size", &nn::UnflattenOptions::unflattened_size);
}

}  // namespace plait::python
