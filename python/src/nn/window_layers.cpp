// Convolution, pooling and resizing, as layers.
#include "nn/layers.hpp"

namespace plait::python {
namespace {

using nn::Convolution;
using Size = std::int64_t;

/// PyTorch's layers say "zeros" where its pad() says "constant".
enum class LayerPadMode : std::uint8_t { zeros, reflect, replicate, circular };

}  // namespace

template <>
inline constexpr std::array enum_names<LayerPadMode>{"zeros", "reflect", "replicate", "circular"};

namespace {

/// `Channels` are the input and output channel counts, or only the output count for a lazy layer.
template <class Layer, class Base, class... Channels, class... Named>
void def_convolution(nb::module_& m, const std::string& name, const Named&... channels) {
  def_layer<Base>(
      m, name,
      +[](Channels... channels, const Ints& kernel_size, const Ints& stride, const Padding& padding,
          const Ints& dilation, Size groups, bool bias, LayerPadMode mode, AutoPad auto_pad) {
        return Layer(channels..., kernel_size,
                     {stride, padding.amounts, dilation, groups, bias, static_cast<PadMode>(mode),
                      padding.with(auto_pad)});
      },
      channels..., "kernel_size"_a, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1, "bias"_a = true, "padding_mode"_a = "zeros", nb::kw_only(),
      "auto_pad"_a = "none");
}

template <class Layer, class Base, class... Channels, class... Named>
void def_transposed(nb::module_& m, const std::string& name, const Named&... channels) {
  def_layer<Base>(
      m, name,
      +[](Channels... channels, const Ints& kernel_size, const Ints& stride, const Ints& padding,
          const Ints& output_padding, Size groups, bool bias, const Ints& dilation) {
        return Layer(channels..., kernel_size,
                     {stride, padding, output_padding, groups, bias, dilation});
      },
      channels..., "kernel_size"_a, "stride"_a = 1, "padding"_a = 0, "output_padding"_a = 0,
      "groups"_a = 1, "bias"_a = true, "dilation"_a = 1);
}

/// Expands a convolution's option to one value for each axis, as PyTorch reports it.
Shape for_each_axis(const Convolution& layer, const Ints& list) {
  const Shape& values = list.values();
  return values.size() == 1 ? Shape(layer.kernel_size().size(), values[0]) : values;
}

template <class Options>
using ConvolutionWith = nn::Configurable<Options, Convolution>;

template <class Options>
Attributes<ConvolutionWith<Options>> def_lists(
    nb::handle type, std::initializer_list<std::pair<const char*, Ints Options::*>> lists) {
  const Attributes<ConvolutionWith<Options>> attributes{type};
  for (const auto& [name, list] : lists) {
    attributes.option(
        name,
        [list = list](const ConvolutionWith<Options>& layer) {
          return for_each_axis(layer, layer.get_options().*list);
        },
        list);
  }
  return attributes.fixed("groups", &Options::groups);
}

void def_convolution_options(nb::handle type) {
  using Options = nn::ConvNdOptions;
  using Layer = ConvolutionWith<Options>;
  def_lists<Options>(type, {{"stride", &Options::stride}, {"dilation", &Options::dilation}})
      .option(
          "padding",
          [](const Layer& layer) -> nb::object {
            const Options& options = layer.get_options();
            if (options.auto_pad != AutoPad::none) return nb::str("same");
            return shape_tuple(for_each_axis(layer, options.padding));
          },
          [](Options& options, nb::handle value) {
            const Padding padding = Conversion<Padding>::from(value);
            options.padding = padding.amounts;
            options.auto_pad = padding.with(AutoPad::none);
          })
      .option(
          "padding_mode",
          [](const Layer& layer) {
            return static_cast<LayerPadMode>(layer.get_options().padding_mode);
          },
          [](Options& options, nb::handle value) {
            options.padding_mode = static_cast<PadMode>(Conversion<LayerPadMode>::from(value));
          })
      .option("auto_pad", &Options::auto_pad)
      .fixed("output_padding", [](const Layer& layer) { return for_each_axis(layer, 0); })
      .constant("transposed", false);
}

void def_transposed_options(nb::handle type) {
  using Options = nn::ConvTransposeNdOptions;
  def_lists<Options>(type, {{"stride", &Options::stride},
                            {"padding", &Options::padding},
                            {"output_padding", &Options::output_padding},
                            {"dilation", &Options::dilation}})
      .constant("padding_mode", "zeros")
      .constant("transposed", true);
}

void bind_convolution_layers(nb::module_& m) {
  attributes_of(nb::class_<Convolution, Module>(m, "Convolution"))
      .fixed("in_channels", &Convolution::in_channels)
      .fixed("out_channels", &Convolution::out_channels)
      .fixed("kernel_size", &Convolution::kernel_size)
      .variable("weight", &Convolution::weight)
      .variable("bias", &Convolution::bias);
  const nb::arg in("in_channels");
  const nb::arg out("out_channels");
  for_each_rank([&]<int Axes>(const std::string& suffix) {
    using Plain = nn::ConvNd<Axes>;
    using Transposed = nn::ConvTransposeNd<Axes>;
    def_convolution<Plain, Convolution, Size, Size>(m, "Conv" + suffix, in, out);
    def_convolution<nn::LazyConvNd<Axes>, Plain, Size>(m, "LazyConv" + suffix, out);
    def_transposed<Transposed, Convolution, Size, Size>(m, "ConvTranspose" + suffix, in, out);
    def_transposed<nn::LazyConvTransposeNd<Axes>, Transposed, Size>(m, "LazyConvTranspose" + suffix,
                                                                    out);
    def_convolution_options(nb::type<Plain>());
    def_transposed_options(nb::type<Transposed>());
  });
  def_layer<Convolution>(
      m, "DeformConv2d",
      +[](Size in, Size out, const Ints& kernel_size, const Ints& stride, const Ints& padding,
          const Ints& dilation, Size groups, bool bias) {
        return nn::DeformConv2d(in, out, kernel_size, {stride, padding, dilation, groups, bias});
      },
      in, out, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1,
      "bias"_a = true)
      .def("forward",
           wrap([](const nn::DeformConv2d& self, const Tensor& x, const Tensor& offset,
                   const Tensor& mask) { return self.call(x, offset, mask); }),
           "x"_a, "offset"_a, "mask"_a = nb::none());
  using Options = nn::DeformConv2dOptions;
  def_lists<Options>(nb::type<nn::DeformConv2d>(), {{"stride", &Options::stride},
                                                    {"padding", &Options::padding},
                                                    {"dilation", &Options::dilation}});
}

/// C++ has a separate method for the indices, while Python has the flag `return_indices`.
nb::object pool_maxima(nb::pointer_and_handle<nn::MaxPooling> self, Arg<Tensor> input) {
  const Tensor x = input;
  const Tensor values = without_gil([&] { return self.p->forward(x); });
  if (!nb::bool_(self.h.attr("return_indices"))) return nb::cast(values);
  return nb::make_tuple(values, without_gil([&] { return self.p->indices(x); }));
}

template <class Base>
auto def_pool_options(nb::handle type) {
  using Options = nn::PoolNdOptions;
  return Attributes<nn::Configurable<Options, Base>>{type}
      .option("kernel_size", &Options::kernel_size)
      .option("stride", &Options::stride)
      .option("padding", &Options::padding)
      .option("dilation", &Options::dilation)
      .option("ceil_mode", &Options::ceil_mode)
      .option("auto_pad", &Options::auto_pad);
}

template <class Base>
void def_output_size(nb::handle type) {
  using Options = nn::AdaptivePoolNdOptions;
  Attributes<nn::Configurable<Options, Base>>{type}.option("output_size", &Options::output_size);
}

template <int Axes>
void bind_pools(nb::module_& m, const std::string& suffix) {
  using Max = nn::MaxPoolNd<Axes>;
  nb::class_<Max, nn::MaxPooling>(m, ("MaxPool" + suffix).c_str())
      .def(
          "__init__",
          [](nb::pointer_and_handle<Max> self, Arg<Ints> kernel_size, Arg<Ints> stride,
             Arg<Ints> padding, Arg<Ints> dilation, bool return_indices, bool ceil_mode,
             Arg<AutoPad> auto_pad) {
            self.h.attr("return_indices") = return_indices;
            new (self.p) Max(kernel_size, {stride, padding, dilation, ceil_mode, true, auto_pad});
          },
          "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
          "return_indices"_a = false, "ceil_mode"_a = false, nb::kw_only(), "auto_pad"_a = "none");
  using AdaptiveMax = nn::AdaptiveMaxPoolNd<Axes>;
  nb::class_<AdaptiveMax, nn::MaxPooling>(m, ("AdaptiveMaxPool" + suffix).c_str())
      .def(
          "__init__",
          [](nb::pointer_and_handle<AdaptiveMax> self, Arg<Ints> output_size, bool return_indices) {
            self.h.attr("return_indices") = return_indices;
            new (self.p) AdaptiveMax(output_size.get());
          },
          "output_size"_a, "return_indices"_a = false);
  def_layer(
      m, "AvgPool" + suffix,
      +[](const Ints& kernel_size, const Ints& stride, const Ints& padding, bool ceil_mode,
          bool count_include_pad, const Ints& dilation, AutoPad auto_pad) {
        return nn::AvgPoolNd<Axes>(
            kernel_size, {stride, padding, dilation, ceil_mode, count_include_pad, auto_pad});
      },
      "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, nb::kw_only(), "dilation"_a = 1, "auto_pad"_a = "none");
  def_layer(m, "AdaptiveAvgPool" + suffix, construct<nn::AdaptiveAvgPoolNd<Axes>, const Ints&>,
            "output_size"_a);
  def_pool_options<nn::MaxPooling>(nb::type<Max>());
  def_pool_options<Module>(nb::type<nn::AvgPoolNd<Axes>>())
      .option("count_include_pad", &PoolOptions::count_include_pad)
      .constant("divisor_override", no_value);
  def_output_size<nn::MaxPooling>(nb::type<AdaptiveMax>());
  def_output_size<Module>(nb::type<nn::AdaptiveAvgPoolNd<Axes>>());
}

void bind_upsample(nb::module_& m) {
  using nn::Upsample;
  using Options = InterpolateOptions;
  using Flag = std::optional<bool>;
  const auto attributes = attributes_of(def_layer(
      m, "Upsample",
      +[](const Ints& size, const Reals& scale_factor, Interpolation mode, Flag align_corners,
          Flag recompute) {
        return Upsample(
            {size, scale_factor.values, mode, align_corners == true, recompute == true});
      },
      "size"_a = nb::none(), "scale_factor"_a = nb::none(), "mode"_a = "nearest",
      "align_corners"_a = nb::none(), "recompute_scale_factor"_a = nb::none()));
  attributes.option("size", &Options::size)
      .option("mode", &Options::mode)
      .option(
          "scale_factor",
          [](const Upsample& layer) { return one_or_each(layer.get_options().scale_factor); },
          [](Options& options, nb::handle value) {
            options.scale_factor = Conversion<Reals>::from(value).values;
          });
  for (const auto& [name, flag] : {std::pair{"align_corners", &Options::align_corners},
                                   {"recompute_scale_factor", &Options::recompute_scale_factor}}) {
    attributes.option(name, flag, [flag = flag](Options& options, nb::handle value) {
      options.*flag = option_from_python<Flag>(value) == true;
    });
  }
}

}  // namespace

void bind_window_layers(nb::module_& m) {
  bind_convolution_layers(m);
  def_flag(nb::class_<nn::MaxPooling, Module>(m, "MaxPooling")
               .def("forward", &pool_maxima, "x"_a,
                    nb::sig("def forward(self, x: plait._types.TensorLike) -> typing.Any")),
           "return_indices");
  for_each_rank([&]<int Axes>(const std::string& suffix) { bind_pools<Axes>(m, suffix); });
  bind_upsample(m);
}

}  // namespace plait::python
