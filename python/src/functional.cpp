// The ops of plait/functional.hpp. Their options are in PyTorch's order.
#include "binding.hpp"

namespace plait::python {
namespace {

template <Tensor (*op)(const Tensor&, const Tensor&, const Tensor&, const ConvOptions&)>
Tensor convolve(const Tensor& x, const Tensor& weight, const Tensor& bias, const Ints& stride,
                const Ints& padding, const Ints& dilation, std::int64_t groups, AutoPad auto_pad) {
  return op(x, weight, bias, {stride, padding, dilation, groups, auto_pad});
}

template <Tensor (*op)(const Tensor&, const Ints&, const PoolOptions&)>
Tensor take_maxima(const Tensor& x, const Ints& kernel_size, const Ints& stride,
                   const Ints& padding, const Ints& dilation, bool ceil_mode, AutoPad auto_pad) {
  return op(x, kernel_size,
            {.stride = stride,
             .padding = padding,
             .dilation = dilation,
             .ceil_mode = ceil_mode,
             .auto_pad = auto_pad});
}

template <Tensor (*op)(const Tensor&, const Ints&, const PoolOptions&)>
Tensor take_averages(const Tensor& x, const Ints& kernel_size, const Ints& stride,
                     const Ints& padding, bool ceil_mode, bool count_include_pad,
                     const Ints& dilation, AutoPad auto_pad) {
  return op(x, kernel_size, {stride, padding, dilation, ceil_mode, count_include_pad, auto_pad});
}

void bind_windows(nb::module_& m) {
  for (const auto& [name, function] :
       {std::pair{"convolution", &convolve<convolution>}, {"conv2d", &convolve<conv2d>}}) {
    m.def(name, wrap(function), "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1,
          "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1, nb::kw_only(), "auto_pad"_a = "none");
  }
  for (const auto& [name, function] :
       {std::pair{"max_pool", &take_maxima<max_pool>}, {"max_pool2d", &take_maxima<max_pool2d>}}) {
    m.def(name, wrap(function), "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0,
          "dilation"_a = 1, "ceil_mode"_a = false, nb::kw_only(), "auto_pad"_a = "none");
  }
  for (const auto& [name, function] : {std::pair{"avg_pool", &take_averages<avg_pool>},
                                       {"avg_pool2d", &take_averages<avg_pool2d>}}) {
    m.def(name, wrap(function), "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0,
          "ceil_mode"_a = false, "count_include_pad"_a = true, nb::kw_only(), "dilation"_a = 1,
          "auto_pad"_a = "none");
  }
  m.def("conv_transpose",
        wrap([](const Tensor& x, const Tensor& weight, const Tensor& bias, const Ints& stride,
                const Ints& padding, const Ints& output_padding, std::int64_t groups,
                const Ints& dilation, AutoPad auto_pad) {
          return conv_transpose(x, weight, bias,
                                {stride, padding, output_padding, groups, dilation, auto_pad});
        }),
        "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
        "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1, nb::kw_only(),
        "auto_pad"_a = "none");
  m.def("adaptive_avg_pool", wrap(&adaptive_avg_pool), "x"_a, "output_size"_a);
  m.def("adaptive_avg_pool2d", wrap(&adaptive_avg_pool2d), "x"_a, "output_size"_a);
}

void bind_norms(nb::module_& m) {
  m.def("softmax", wrap(&softmax), "x"_a, "axis"_a = -1);
  m.def("log_softmax", wrap(&log_softmax), "x"_a, "axis"_a = -1);
  m.def("layer_norm",
        wrap([](const Tensor& x, const Tensor& weight, const Tensor& bias, int axis, double eps) {
          return layer_norm(x, weight, bias, {axis, eps});
        }),
        "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(), "axis"_a = -1,
        "eps"_a = NormOptions{}.eps);
  m.def("rms_norm", wrap([](const Tensor& x, const Tensor& weight, int axis, double eps) {
          return rms_norm(x, weight, {axis, eps});
        }),
        "x"_a, "weight"_a = nb::none(), nb::kw_only(), "axis"_a = -1, "eps"_a = NormOptions{}.eps);
  m.def("batch_norm",
        wrap([](const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                const Tensor& bias, bool training, double momentum, double eps) {
          return batch_norm(x, mean, variance, weight, bias, {training, momentum, eps});
        }),
        "x"_a, "running_mean"_a.none(), "running_var"_a.none(), "weight"_a = nb::none(),
        "bias"_a = nb::none(), "training"_a = false, "momentum"_a = BatchNormOptions{}.momentum,
        "eps"_a = BatchNormOptions{}.eps);
}

}  // namespace

void bind_functional(nb::module_& m) {
  bind_windows(m);
  bind_norms(m);
  m.def("matmul", wrap(&matmul), "a"_a, "b"_a);
  m.def("dot", wrap(&dot), "a"_a, "b"_a);
  m.def("linear", wrap(&linear), "x"_a, "weight"_a, "bias"_a = nb::none());
  m.def("scaled_dot_product_attention",
        wrap([](const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                bool is_causal, std::optional<double> scale) {
          return scaled_dot_product_attention(query, key, value, {mask, is_causal, scale});
        }),
        "query"_a, "key"_a, "value"_a, "attn_mask"_a = nb::none(), nb::kw_only(),
        "is_causal"_a = false, "scale"_a = nb::none());
  m.def("mse_loss", wrap(&mse_loss), "input"_a, "target"_a);
  m.def("cross_entropy", wrap(&cross_entropy), "input"_a, "target"_a);
}

}  // namespace plait::python
