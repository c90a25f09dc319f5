// Convolution and pooling, and their counterparts ConvTranspose, MaxUnpool and Col2Im.
#include "formats/onnx/rules/families.hpp"
#include "ops/resampling/resize.hpp"
#include "ops/resampling/sampling.hpp"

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
  // The weight tells the rank, which a dynamic Reshape before it may have lost.
  const bool learns_rank = !is_ranked(n.input(0)) && is_ranked(n.input(1));
  const Tensor x =
      learns_rank ? with_shape(n.input(0), Shape(n.input(1).ndim(), unknown_dim)) : n.input(0);
  return convolution(x, n.input(1), n.optional_input(2),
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

  // The unpadded result is cropped at both ends, or extended at the far end.
  const Tensor whole = conv_transpose(n.input(0), n.input(1), {}, options);
  const Integers axes = axes_between(2, whole.ndim());
  Integers sizes = n.integers("output_shape");
  // Some converters write the batch and the channels too.
  if (std::ssize(sizes) == whole.ndim()) sizes.erase(sizes.begin(), sizes.begin() + 2);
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

/// The shapes determine both `group` and `offset_group`.
Tensor deformable_convolution(const Node& n) {
  return deform_conv(n.input(0), n.input(2), n.input(1), n.optional_input(3),
                     {.stride = n.attr("strides", Integers{1}),
                      .padding = pads_of(n),
                      .dilation = n.attr("dilations", Integers{1}),
                      .mask = n.optional_input(4)});
}

/// An attribute with `count` values of at least `least`, which is also their default.
Integers bounded_attribute(const Node& n, std::string_view name, std::size_t count,
                           std::int64_t least) {
  const Integers values = n.attr(name, Integers(count, least));
  const auto is_valid = [&](std::int64_t value) { return value >= least && value <= longest_axis; };
  if (values.size() != count || !std::ranges::all_of(values, is_valid)) {
    fail("{} must be {} numbers from {} up, not {}", name, count, least, to_string(values));
  }
  return values;
}

PoolOptions pool_options(const Node& n) {
  return {.stride = n.attr("strides", Integers{1}),
          .padding = pads_of(n),
          .dilation = n.attr("dilations", Integers{1}),
          .ceil_mode = n.attr("ceil_mode", false),
          .count_include_pad = n.attr("count_include_pad", false),
          .auto_pad = auto_pad_of(n)};
}

template <Tensor (*pool)(const Tensor&, const Ints&, const PoolOptions&)>
Tensor pooled(const Node& n) {
  return pool(n.input(0), n.integers("kernel_shape"), pool_options(n));
}

Tensors max_pool_rule(const Node& n) {
  const Tensor& x = n.input(0);
  // The fast kernels take only floats, which hold any 8-bit integer exactly.
  const Tensor wide = bit_width(x.dtype()) == 8 ? as_real(x) : x;
  const Tensor y = astype(max_pool(wide, n.integers("kernel_shape"), pool_options(n)), x.dtype());
  if (!n.wants(1)) return {y};
  return {y, call(n, max_pool_indices_name, {x}, n.attributes)};
}

/// The indices refer to the whole flattened input. `storage_order` reverses only the spatial axes.
Tensor indices_of_maxima(const Node& n) {
  const Tensor& x = n.input(0);
  Tensor within = pooled<max_pool_indices>(n);
  const Shape plane(x.shape().begin() + 2, x.shape().end());
  const std::int64_t area = element_count(plane);
  if (n.attr("storage_order", false)) {
    const Tensor positions =
        permute_dims(reshape(arange(area), Shape(plane.rbegin(), plane.rend())));
    within = take(flatten(positions), within);
  }
  return (((positions_along(x, 0) * x.shape(1)) + positions_along(x, 1)) * area) + within;
}

Tensor unpooled(const Node& n) {
  const Tensor x = at_least(3, n.input(0));
  if (n.input(1).shape() != x.shape()) {
    fail("the indices {} must have the shape {}", to_string(n.input(1).shape()),
         to_string(x.shape()));
  }
  const std::size_t count = x.ndim() - 2;
  const Integers kernel = bounded_attribute(n, "kernel_shape", count, 1);
  const Integers strides = bounded_attribute(n, "strides", count, 1);
  const Integers pads = bounded_attribute(n, "pads", 2 * count, 0);
  Shape shape = x.shape();
  for (std::size_t i = 0; i < count; ++i) {
    shape[i + 2] = element_count({shape[i + 2], strides[i]}) - strides[i] + kernel[i] - pads[i] -
                   pads[count + i];
  }
  const Tensor blank = zeros(n.has_input(2) ? Ints(n.input(2)) : Ints(shape), {.dtype = x.dtype()});
  const Tensor positions = checked(flatten(n.input(1)), 0, blank.size() - 1);
  return reshape(put_along_axis(flatten(blank), positions, flatten(x)), blank.shape());
}

template <Tensor (*reduce)(const Tensor&, const Ints&, bool)>
Tensor global_pool(const Node& n) {
  const Tensor& x = n.input(0);
  return x.ndim() <= 2 ? x : reduce(x, axes_between(2, x.ndim()), keepdims);
}

Tensor global_sums(const Node& /*node*/, const Tensor& x) {
  return x.ndim() <= 2 ? x : sum(x, axes_between(2, x.ndim()), keepdims);
}

/// The norm of order p. `total` sums the powers.
template <Tensor (*total)(const Node&, const Tensor&)>
Tensor lp_norm(const Node& n) {
  const int p = n.attr("p", 2);
  if (p < 1) fail("p must be positive, not {}", p);
  const Tensor x = widened(n.input(0));
  const Tensor sums = total(n, p == 2 ? square(x) : pow(abs(x), p));
  // The root has no finite gradient at zero.
  const Tensor safe = where(sums == 0, 1, sums);
  return astype(where(sums == 0, 0, p == 2 ? sqrt(safe) : pow(safe, 1.0 / p)), n.input(0).dtype());
}

/// A window's sum is its average times its size, provided that all windows have the same size.
Tensor window_sums(const Node& n, const Tensor& x) {
  const Integers& kernel = n.integers("kernel_shape");
  PoolOptions options = pool_options(n);
  options.count_include_pad = true;
  const bool overhangs =
      std::exchange(options.ceil_mode, false) && options.auto_pad == AutoPad::none;
  if (!overhangs) return avg_pool(x, kernel, options) * element_count(kernel);

  // What ceil_mode lets overhang becomes padding. No window may start there, or in the node's own
  // end padding.
  const std::size_t count = at_least(3, x).ndim() - 2;
  const Integers strides = bounded_attribute(n, "strides", count, 1);
  Integers pads =
      has_own_pads(n) ? bounded_attribute(n, "pads", 2 * count, 0) : Integers(2 * count);
  Shape most = x.shape();
  for (std::size_t i = 0; i < count; ++i) {
    pads[count + i] += strides[i] - 1;
    most[i + 2] = ceil_div(pads[i] + most[i + 2], strides[i]);
  }
  options.padding = pads;
  return slice(avg_pool(x, kernel, options), Shape(most.size(), 0), most) * element_count(kernel);
}

/// Col2Im. Unfolding the pixel indices into blocks tells where each element of a block belongs.
Tensor column_to_image(const Node& n) {
  const Tensor& x = n.input(0);
  Shape image = Ints(n.input(1)).values();
  const Shape block = Ints(n.input(2)).values();
  const std::size_t count = image.size();
  const auto is_size = [](std::int64_t size) { return size >= 1 && size <= longest_axis; };
  if (block.size() != count || !std::ranges::all_of(image, is_size)) {
    fail("an image of {} cannot have blocks of {}", to_string(image), to_string(block));
  }
  const Integers strides = bounded_attribute(n, "strides", count, 1);
  const Integers dilations = bounded_attribute(n, "dilations", count, 1);
  Integers pads = bounded_attribute(n, "pads", 2 * count, 0);
  for (std::size_t i = 0; i < count; ++i) image[i] += pads[i] + pads[count + i];

  const std::int64_t area = element_count(image);
  Tensor positions = reshape(arange(area), image);
  for (int i = 0; i < std::ssize(image); ++i)
    positions = unfold(positions, i, block[i], strides[i], dilations[i]);
  const std::int64_t taps = element_count(block);
  const std::int64_t blocks = positions.size() / taps;
  if (x.ndim() != 3 || x.shape(1) % taps != 0 || x.shape(2) != blocks) {
    fail("the input {} must be [batch, channels · {}, {}]", to_string(x.shape()), taps, blocks);
  }
  const std::int64_t channels = x.shape(1) / taps;
  const Tensor sums =
      scatter_add(zeros({x.shape(0), channels, area}, {.dtype = x.dtype()}),
                  reshape(matrix_transpose(reshape(positions, {blocks, taps})), {1, 1, -1}),
                  reshape(x, {x.shape(0), channels, taps * blocks}));
  image.insert(image.begin(), {x.shape(0), channels});
  for (std::int64_t& amount : pads) amount = -amount;
  return pad_axes(reshape(sums, image), axes_between(2, std::ssize(image)), pads);
}

}  // namespace

Rules window_rules() {
  return {
      {"Conv", "kernel_shape strides pads dilations auto_pad group", convolved},
      {"ConvTranspose",
       {"kernel_shape strides pads dilations auto_pad group output_padding output_shape",
        Needs::shapes},
       transposed_convolution},
      {"DeformConv",
       {"kernel_shape strides pads dilations group offset_group", Needs::shapes},
       deformable_convolution},
      {"MaxPool",
       {.attributes = "kernel_shape strides pads dilations auto_pad ceil_mode storage_order",
        .needs = Needs::ranks,
        .outputs = 2,
        .type = values_and_indices},
       max_pool_rule},
      {max_pool_indices_name,
       {.needs = Needs::shapes, .type = gives<DType::int64>},
       indices_of_maxima},
      {"LpPool",
       {"kernel_shape strides pads dilations auto_pad ceil_mode p", Needs::shapes},
       lp_norm<window_sums>},
      {"AveragePool",
       {"kernel_shape strides pads dilations auto_pad ceil_mode count_include_pad", Needs::ranks},
       pooled<avg_pool>},
      {"GlobalAveragePool", {"", Needs::ranks}, global_pool<mean>},
      {"GlobalMaxPool", {"", Needs::ranks}, global_pool<max>},
      {"GlobalLpPool", {"p", Needs::ranks}, lp_norm<global_sums>},
      {"MaxUnpool",
       {.attributes = "kernel_shape strides pads", .needs = Needs::values, .settings = slots(2)},
       unpooled},
      {"Col2Im", {"strides pads dilations", Needs::values}, column_to_image},
  };
}

}  // namespace plait::onnx
