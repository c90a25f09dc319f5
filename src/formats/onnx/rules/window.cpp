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

/// An attribute that has `count` values, each `fallback` if it is missing.
Integers sized(const Node& n, std::string_view name, std::size_t count, std::int64_t fallback) {
  Integers values = n.attr(name, Integers(count, fallback));
  if (values.size() != count) fail("{} must have {} values, not {}", name, count, values.size());
  return values;
}

/// x with `step` - 1 zeros after each element along `axis`.
Tensor spaced(const Tensor& x, int axis, std::int64_t step) {
  if (step < 1) fail("a stride must be positive, not {}", step);
  return flatten(pad_axes(expand_dims(x, axis + 1), {axis + 1}, {0, step - 1}), axis, axis + 1);
}

/// The adjoint of a convolution is a convolution of the spaced-out input by the mirrored kernel.
Tensor transposed_convolution(const Node& n) {
  Tensor x = at_least(3, n.input(0));
  const Tensor weight = at_least(x.ndim(), n.input(1));
  const std::size_t count = x.ndim() - 2;
  const Integers strides = sized(n, "strides", count, 1);
  const Integers dilations = sized(n, "dilations", count, 1);
  const Integers extra = sized(n, "output_padding", count, 0);
  const Integers crops = has_own_pads(n) ? sized(n, "pads", 2 * count, 0) : Integers(2 * count);
  const Integers wanted = sized(n, "output_shape", count, 0);
  const AutoPad auto_pad = auto_pad_of(n);

  Integers margins(2 * count);
  for (int i = 0; i < count; ++i) {
    const int axis = i + 2;
    const std::int64_t reach = (weight.shape(axis) - 1) * dilations[i];
    const std::int64_t whole = ((x.shape(axis) - 1) * strides[i]) + reach + 1 + extra[i];
    std::int64_t before = crops[i];
    std::int64_t size = whole - before - crops[count + i];
    if (n.has("output_shape") || auto_pad != AutoPad::none) {
      size = n.has("output_shape") ? wanted[i] : x.shape(axis) * strides[i];
      const std::int64_t excess = std::max<std::int64_t>(whole - size, 0);
      before = auto_pad == AutoPad::same_upper ? excess / 2 : excess - (excess / 2);
    }
    x = spaced(x, axis, strides[i]);
    margins[i] = reach - before;
    margins[count + i] = size + before - x.shape(axis);
  }

  // [groups · in, out, kernel...] becomes [groups · out, in, kernel...].
  const std::int64_t groups = n.attr("group", 1);
  Shape grouped = weight.shape();
  grouped.front() = -1;
  grouped.insert(grouped.begin(), groups);
  const Tensor swapped = flatten(transpose(reshape(weight, grouped), 1, 2), 0, 1);
  const Integers axes = axes_between(2, x.ndim());
  return convolution(pad_axes(x, axes, margins), flip(swapped, axes), n.optional_input(2),
                     {.dilation = dilations, .groups = groups});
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
