// Convolution and pooling.
#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

AutoPad auto_pad_of(const Node& n) {
  const std::string_view mode = n.attr("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER") return AutoPad::same_upper;
  if (mode == "SAME_LOWER") return AutoPad::same_lower;
  if (mode.empty() || mode == "NOTSET" || mode == "VALID") return AutoPad::none;
  fail("auto_pad cannot be \"{}\"", mode);
}

/// Some converters write `pads` beside an `auto_pad` that overrules them.
bool has_own_pads(const Node& n) {
  return n.has("pads") && auto_pad_of(n) == AutoPad::none && n.attr("auto_pad", "") != "VALID";
}

Integers pads_of(const Node& n) { return has_own_pads(n) ? n.integers("pads") : Integers{0}; }

Tensor convolved(const Node& n) {
  return convolution(n.input(0), n.input(1), n.optional_input(2),
                     {.stride = n.attr("strides", Integers{1}),
                      .padding = pads_of(n),
                      .dilation = n.attr("dilations", Integers{1}),
                      .groups = n.attr("group", 1),
                      .auto_pad = auto_pad_of(n)});
}

Tensor transposed_convolution(const Node& n) {
  ConvTransposeOptions options{.stride = n.attr("strides", Integers{1}),
                               .output_padding = n.attr("output_padding", Integers{0}),
                               .groups = n.attr("group", 1),
                               .dilation = n.attr("dilations", Integers{1})};
  if (!n.has("output_shape")) {
    options.padding = pads_of(n);
    options.auto_pad = auto_pad_of(n);
    return conv_transpose(n.input(0), n.input(1), n.optional_input(2), options);
  }

  // The whole result is cropped at both ends, or extended at the far one.
  const Tensor whole = conv_transpose(n.input(0), n.input(1), {}, options);
  const Integers& sizes = n.integers("output_shape");
  const Integers axes = axes_between(2, whole.ndim());
  if (sizes.size() != axes.size() || std::ranges::min(sizes) < 1) {
    fail("{} cannot take the output_shape {}", to_string(whole.shape()), to_string(sizes));
  }
  Integers amounts(2 * axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t growth = sizes[i] - whole.shape()[axes[i]];
    const std::int64_t excess = std::max<std::int64_t>(-growth, 0);
    amounts[i] = -(auto_pad_of(n) == AutoPad::same_upper ? excess / 2 : excess - (excess / 2));
    amounts[axes.size() + i] = growth - amounts[i];
  }
  const Tensor y = pad_axes(whole, axes, amounts);
  return n.has_input(2) ? y + along(1, y.ndim(), n.input(2)) : y;
}

template <Tensor (*pool)(const Tensor&, const Ints&, const PoolOptions&)>
Tensor pooled(const Node& n) {
  return pool(n.input(0), n.integers("kernel_shape"),
              {.stride = n.attr("strides", Integers{1}),
               .padding = pads_of(n),
               .dilation = n.attr("dilations", Integers{1}),
               .ceil_mode = n.attr("ceil_mode", false),
               .count_include_pad = n.attr("count_include_pad", false),
               .auto_pad = auto_pad_of(n)});
}

template <Tensor (*reduce)(const Tensor&, const Ints&, bool)>
Tensor pooled_whole(const Node& n) {
  const Tensor& x = n.input(0);
  return x.ndim() <= 2 ? x : reduce(x, axes_between(2, x.ndim()), keepdims);
}

}  // namespace

Rules window_rules() {
  return {
      {"Conv", "kernel_shape strides pads dilations auto_pad group", convolved},
      {"ConvTranspose",
       {"kernel_shape strides pads dilations auto_pad group output_padding output_shape",
        Needs::shapes},
       transposed_convolution},
      {"MaxPool", "kernel_shape strides pads dilations auto_pad ceil_mode storage_order",
       pooled<max_pool>},
      {"AveragePool", "kernel_shape strides pads dilations auto_pad ceil_mode count_include_pad",
       pooled<avg_pool>},
      {"GlobalAveragePool", {"", Needs::ranks}, pooled_whole<mean>},
      {"GlobalMaxPool", {"", Needs::ranks}, pooled_whole<max>},
  };
}

}  // namespace plait::onnx
