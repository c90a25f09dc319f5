// Convolution, pooling, and the other ops of sliding windows.
#include "formats/torch/rules/families.hpp"
#include "ops/convolution/window.hpp"

namespace plait::torch {
namespace {

/// function(argument 0), which may lack its batch axis.
Tensor on_batch(const Node& n, const std::function<Tensor(const Tensor&)>& function) {
  return with_spatial_axes(spatial_axes(n), "", n[0], function);
}

Tensor convolved(const Node& n, const Tensor& x, bool is_transposed) {
  const Tensor input = astype(x, n.dtype());
  const Ints stride = n.integers("stride", {1});
  const Ints dilation = n.integers("dilation", {1});
  const std::int64_t groups = n.integer("groups", 1);
  const bool is_named = n.overload == "padding";
  const Ints padding = is_named ? Ints(0) : n.ints("padding", 0);
  if (is_transposed) {
    return conv_transpose(input, n.cast("weight"), n.cast("bias"),
                          {stride, padding, n.ints("output_padding", 0), groups, dilation});
  }
  const AutoPad auto_pad =
      is_named && n.text("padding") == "same" ? AutoPad::same_upper : AutoPad::none;
  return convolution(input, n.cast("weight"), n.cast("bias"),
                     {stride, padding, dilation, groups, auto_pad});
}

template <bool is_transposed>
Tensor convolved_in_any_layout(const Node& n) {
  return on_batch(n, [&](const Tensor& x) { return convolved(n, x, is_transposed); });
}

PoolOptions pool_options(const Node& n) {
  return {.stride = n.ints("stride"),
          .padding = n.ints("padding", 0),
          .dilation = n.ints("dilation", 1),
          .ceil_mode = n.flag("ceil_mode"),
          .count_include_pad = n.flag("count_include_pad", true) || n.has("divisor_override")};
}

template <Tensor (*pool)(const Tensor&, const Ints&, const PoolOptions&)>
Tensor pooled(const Node& n) {
  return on_batch(n,
                  [&](const Tensor& x) { return pool(x, n.ints("kernel_size"), pool_options(n)); });
}

/// A list of one number applies to every spatial axis.
Integers for_each_axis(const Node& n, Node::Key key, int count) {
  Integers values = n.integers(key);
  if (values.size() == 1) values.resize(count, values.front());
  if (std::ssize(values) != count) fail("{} needs {} numbers", n.argument(key).key, count);
  return values;
}

Tensor averaged(const Node& n) {
  Tensor averages = pooled<avg_pool>(n);
  if (!n.has("divisor_override")) return averages;
  if (n.flag("ceil_mode")) fail("divisor_override is not supported with ceil_mode");
  const auto taps =
      static_cast<double>(element_count(for_each_axis(n, "kernel_size", spatial_axes(n))));
  return averages * (taps / n.real("divisor_override"));
}

template <Tensor (*pool)(const Tensor&, const Ints&)>
Tensor pooled_to_size(const Node& n) {
  return on_batch(n, [&](const Tensor& x) { return pool(x, n.ints("output_size")); });
}

Tensor unpooled(const Node& n) {
  const Ints sizes = n.integers("output_size");
  const int first = n[0].ndim() - spatial_axes(n);
  if (first < 0) fail("its input has too few axes");
  Shape shape = sizes_of(n[0]);
  shape.resize(first);
  shape.insert(shape.end(), sizes.values().begin(), sizes.values().end());
  const Tensor empty = zeros(shape, {.dtype = n.dtype()});
  return reshape(put_along_axis(flatten(empty, first), flatten(n[1], first), flatten(n[0], first)),
                 shape);
}

/// The patches of images, as [batch, channels · kernel height · kernel width, patches].
Tensor patches_of(const Tensor& images, const Node& n, Scalar fill) {
  const Integers size = for_each_axis(n, "kernel_size", 2);
  const Integers dilation = for_each_axis(n, "dilation", 2);
  const Integers padding = for_each_axis(n, "padding", 2);
  const Integers stride = for_each_axis(n, "stride", 2);
  Tensor x = pad(images, {padding[1], padding[1], padding[0], padding[0]}, {.value = fill});
  for (const int i : {0, 1}) x = unfold(x, 2 + i, size[i], stride[i], dilation[i]);
  return flatten(flatten(permute_dims(x, {0, 1, 4, 5, 2, 3}), 4), 1, 3);
}

Tensor unfolded(const Node& n) {
  return with_spatial_axes(2, "", n[0], [&](const Tensor& x) { return patches_of(x, n, 0); });
}

/// The adjoint of unfolded(). Values from the padding are added to one extra pixel, which is
/// dropped.
Tensor folded(const Node& n) {
  const Integers size = for_each_axis(n, "output_size", 2);
  const std::int64_t pixels = element_count(size);
  const Tensor places = patches_of(reshape(arange(pixels), {1, 1, size[0], size[1]}), n, pixels);
  Shape shape = sizes_of(n[0]);
  const Tensor rows = reshape(n[0], {-1, places.size()});
  const Tensor empty = zeros({rows.shape(0), pixels + 1}, {.dtype = n.dtype()});
  shape.resize(std::max<std::size_t>(shape.size(), 2) - 2);
  shape.insert(shape.end(), {-1, size[0], size[1]});
  return reshape(part_of(scatter_add(empty, reshape(places, {1, -1}), rows), 1, 0, pixels), shape);
}

}  // namespace

Rules window_rules() {
  return {
      {"conv1d conv2d conv3d", convolved_in_any_layout<false>},
      {"conv_transpose1d conv_transpose2d conv_transpose3d", convolved_in_any_layout<true>},
      {"convolution _convolution", [](N n) { return convolved(n, n[0], n.flag("transposed")); }},

      {"max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
       "max_pool3d_with_indices",
       [](N n) {
         return Tensors{pooled<max_pool>(n), n.wants(1) ? pooled<max_pool_indices>(n) : Tensor()};
       }},
      {"avg_pool1d avg_pool2d avg_pool3d", averaged},
      {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
       "_adaptive_avg_pool3d",
       pooled_to_size<adaptive_avg_pool>},
      {"adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
       [](N n) {
         return Tensors{pooled_to_size<adaptive_max_pool>(n),
                        n.wants(1) ? pooled_to_size<adaptive_max_pool_indices>(n) : Tensor()};
       }},
      {"max_unpool2d max_unpool3d", unpooled},

      {"im2col", unfolded},
      {"col2im", folded},
  };
}

}  // namespace plait::torch
