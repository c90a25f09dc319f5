// Convolution, pooling and sampling, as functions. Their options are in PyTorch's order.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "enums.hpp"

namespace plait::python {

template <>
inline constexpr std::array enum_names<GridSampling>{"bilinear", "nearest", "bicubic"};
template <>
inline constexpr std::array enum_names<GridPadding>{"zeros", "border", "reflection"};

namespace {

/// The forms of an op: for any number of spatial axes, and for one, two and three.
template <class Signature>
using Forms = std::array<std::pair<const char*, Signature*>, 4>;

using Maxima = std::variant<Tensor, std::pair<Tensor, Tensor>>;

/// The index op requires a batch axis, which the 1d, 2d and 3d forms let their input omit.
template <class Locate>
Maxima with_indices(const Tensor& x, const Tensor& values, int axes, const Locate& locate) {
  return std::pair{
      values, axes > 0 && x.ndim() == axes + 1 ? squeeze(locate(expand_dims(x, 0)), 0) : locate(x)};
}

void bind_convolutions(nb::module_& m) {
  using Convolve = Tensor(const Tensor&, const Tensor&, const Tensor&, const ConvOptions&);
  for (const auto& [name, op] : Forms<Convolve>{{{"convolution", convolution},
                                                 {"conv1d", conv1d},
                                                 {"conv2d", conv2d},
                                                 {"conv3d", conv3d}}}) {
    m.def(name,
          wrap(
              op,
              +[](Convolve* op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const Ints& stride, const Padding& padding, const Ints& dilation,
                  std::int64_t groups, AutoPad auto_pad) {
                return op(x, weight, bias,
                          {stride, padding.amounts, dilation, groups, padding.with(auto_pad)});
              }),
          "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
          "dilation"_a = 1, "groups"_a = 1, nb::kw_only(), "auto_pad"_a = "none");
  }
  using Spread = decltype(conv_transpose);
  for (const auto& [name, op] : Forms<Spread>{{{"conv_transpose", conv_transpose},
                                               {"conv_transpose1d", conv_transpose1d},
                                               {"conv_transpose2d", conv_transpose2d},
                                               {"conv_transpose3d", conv_transpose3d}}}) {
    m.def(name,
          wrap(
              op,
              +[](Spread* op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const Ints& stride, const Ints& padding, const Ints& output_padding,
                  std::int64_t groups, const Ints& dilation, AutoPad auto_pad) {
                return op(x, weight, bias,
                          {stride, padding, output_padding, groups, dilation, auto_pad});
              }),
          "x"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
          "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1, nb::kw_only(),
          "auto_pad"_a = "none");
  }
  m.def("deform_conv2d",
        wrap([](const Tensor& x, const Tensor& offset, const Tensor& weight, const Tensor& bias,
                const Ints& stride, const Ints& padding, const Ints& dilation, const Tensor& mask) {
          return deform_conv2d(x, offset, weight, bias, {stride, padding, dilation, mask});
        }),
        "x"_a, "offset"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0,
        "dilation"_a = 1, "mask"_a = nb::none());
}

using Pool = decltype(max_pool);

void bind_max_pools(nb::module_& m) {
  static constexpr Forms<Pool> forms{{{"max_pool", max_pool},
                                      {"max_pool1d", max_pool1d},
                                      {"max_pool2d", max_pool2d},
                                      {"max_pool3d", max_pool3d}}};
  constexpr auto values = [](int axes, const Tensor& x, const Ints& kernel_size, const Ints& stride,
                             const Ints& padding, const Ints& dilation, bool ceil_mode,
                             AutoPad auto_pad) {
    return forms.at(axes).second(x, kernel_size,
                                 {stride, padding, dilation, ceil_mode, true, auto_pad});
  };
  constexpr auto both = [](int axes, const Tensor& x, const Ints& kernel_size, const Ints& stride,
                           const Ints& padding, const Ints& dilation, bool ceil_mode,
                           AutoPad auto_pad, bool return_indices) -> Maxima {
    const PoolOptions options{stride, padding, dilation, ceil_mode, true, auto_pad};
    Tensor maxima = forms.at(axes).second(x, kernel_size, options);
    if (!return_indices) return maxima;
    return with_indices(x, maxima, axes, [&](const Tensor& batch) {
      return max_pool_indices(batch, kernel_size, options);
    });
  };
  for (int axes = 0; axes < std::ssize(forms); ++axes) {
    const auto def = [&](auto* function, const auto&... more) {
      m.def(forms.at(axes).first, wrap(axes, function), "x"_a, "kernel_size"_a,
            "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1, "ceil_mode"_a = false,
            nb::kw_only(), "auto_pad"_a = "none", more...);
    };
    def(+values);
    def(+both, "return_indices"_a);
  }
}

void bind_average_pools(nb::module_& m) {
  for (const auto& [name, op] : Forms<Pool>{{{"avg_pool", avg_pool},
                                             {"avg_pool1d", avg_pool1d},
                                             {"avg_pool2d", avg_pool2d},
                                             {"avg_pool3d", avg_pool3d}}}) {
    m.def(name,
          wrap(
              op,
              +[](Pool* op, const Tensor& x, const Ints& kernel_size, const Ints& stride,
                  const Ints& padding, bool ceil_mode, bool count_include_pad, const Ints& dilation,
                  AutoPad auto_pad) {
                return op(x, kernel_size,
                          {stride, padding, dilation, ceil_mode, count_include_pad, auto_pad});
              }),
          "x"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
          "count_include_pad"_a = true, nb::kw_only(), "dilation"_a = 1, "auto_pad"_a = "none");
  }
}

void bind_adaptive_pools(nb::module_& m) {
  using Adapt = decltype(adaptive_avg_pool);
  for (const auto& [name, op] : Forms<Adapt>{{{"adaptive_avg_pool", adaptive_avg_pool},
                                              {"adaptive_avg_pool1d", adaptive_avg_pool1d},
                                              {"adaptive_avg_pool2d", adaptive_avg_pool2d},
                                              {"adaptive_avg_pool3d", adaptive_avg_pool3d}}}) {
    m.def(name, wrap(op), "x"_a, "output_size"_a);
  }
  static constexpr Forms<Adapt> forms{{{"adaptive_max_pool", adaptive_max_pool},
                                       {"adaptive_max_pool1d", adaptive_max_pool1d},
                                       {"adaptive_max_pool2d", adaptive_max_pool2d},
                                       {"adaptive_max_pool3d", adaptive_max_pool3d}}};
  constexpr auto both = [](int axes, const Tensor& x, const Ints& output_size,
                           bool return_indices) -> Maxima {
    Tensor maxima = forms.at(axes).second(x, output_size);
    if (!return_indices) return maxima;
    return with_indices(x, maxima, axes, [&](const Tensor& batch) {
      return adaptive_max_pool_indices(batch, output_size);
    });
  };
  for (int axes = 0; axes < std::ssize(forms); ++axes) {
    const auto& [name, op] = forms.at(axes);
    m.def(name, wrap(op), "x"_a, "output_size"_a);
    m.def(name, wrap(axes, +both), "x"_a, "output_size"_a, "return_indices"_a);
  }
}

void bind_sampling(nb::module_& m) {
  using Flag = std::optional<bool>;
  m.def("interpolate",
        wrap([](const Tensor& x, const Ints& size, const Reals& scale_factor, Interpolation mode,
                Flag align_corners, Flag recompute, bool antialias) {
          return interpolate(x, {size, scale_factor.values, mode, align_corners == true,
                                 recompute == true, antialias});
        }),
        "x"_a, "size"_a = nb::none(), "scale_factor"_a = nb::none(), "mode"_a = "nearest",
        "align_corners"_a = nb::none(), "recompute_scale_factor"_a = nb::none(),
        "antialias"_a = false);
  m.def("grid_sample",
        wrap([](const Tensor& x, const Tensor& grid, GridSampling mode, GridPadding padding_mode,
                Flag align_corners) {
          return grid_sample(x, grid, {mode, padding_mode, align_corners == true});
        }),
        "x"_a, "grid"_a, "mode"_a = "bilinear", "padding_mode"_a = "zeros",
        "align_corners"_a = nb::none());
  m.def("affine_grid", wrap(&affine_grid), "theta"_a, "size"_a, "align_corners"_a = false);
}

}  // namespace

void bind_windows(nb::module_& m) {
  bind_convolutions(m);
  bind_max_pools(m);
  bind_average_pools(m);
  bind_adaptive_pools(m);
  bind_sampling(m);
}

}  // namespace plait::python
