// Convolution, pooling and resizing, as layers.
#include "layers.hpp"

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

/// `Channels` are the input's and the output's, or only the latter for a lazy layer.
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

void bind_convolutions(nb::module_& m) {
  def_members(nb::class_<Convolution, Module>(m, "Convolution")
                  .def_prop_ro("in_channels", &Convolution::in_channels)
                  .def_prop_ro("out_channels", &Convolution::out_channels),
              {{"weight", &Convolution::weight}, {"bias", &Convolution::bias}});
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
}

/// C++ has a method for the indices. Python has a flag, which is kept as an attribute.
nb::object pool_maxima(nb::pointer_and_handle<nn::MaxPooling> self, Arg<Tensor> input) {
  const Tensor x = input;
  const Tensor values = without_gil([&] { return self.p->forward(x); });
  if (!nb::cast<bool>(self.h.attr("return_indices"))) return nb::cast(values);
  return nb::make_tuple(values, without_gil([&] { return self.p->indices(x); }));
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
}

}  // namespace

void bind_window_layers(nb::module_& m) {
  bind_convolutions(m);
  nb::class_<nn::MaxPooling, Module>(m, "MaxPooling")
      .def("forward", &pool_maxima, "x"_a,
           nb::sig("def forward(self, x: plait._types.TensorLike) -> typing.Any"))
      .attr("return_indices") = false;
  for_each_rank([&]<int Axes>(const std::string& suffix) { bind_pools<Axes>(m, suffix); });
  def_layer(
      m, "Upsample",
      +[](const Ints& size, const Reals& scale_factor, Interpolation mode,
          std::optional<bool> align_corners, std::optional<bool> recompute) {
        return nn::Upsample(
            {size, scale_factor.values, mode, align_corners == true, recompute == true});
      },
      "size"_a = nb::none(), "scale_factor"_a = nb::none(), "mode"_a = "nearest",
      "align_corners"_a = nb::none(), "recompute_scale_factor"_a = nb::none());
}

}  // namespace plait::python
