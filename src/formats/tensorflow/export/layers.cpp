// The rules for matmul, convolution, pooling and softmax. On the CPU, TensorFlow needs channels
// last.
#include <limits>

#include "formats/common/limits.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/tensorflow/export/foreign.hpp"
#include "ops/convolution/window.hpp"
#include "ops/records.hpp"
#include "plait/functional.hpp"

namespace plait::tensorflow {
namespace {

using N = const Call&;

Tensor multiplied(N n) {
  const Tensor& a = n.input(0);
  const Tensor& b = n.input(1);
  if (has_rank(b, 1)) return squeeze(matmul(a, expand_dims(b, 1)), -1);
  if (has_rank(a, 1)) return squeeze(matmul(expand_dims(a, 0), b), -2);
  if (bit_width(a.dtype()) < 32) {
    const DType wide = is_floating(a.dtype()) ? DType::float32 : DType::int32;
    return astype(matmul(astype(a, wide), astype(b, wide)), a.dtype());
  }
  return foreign(has_rank(a, 2) && has_rank(b, 2) ? "MatMul" : "BatchMatMulV2", {a, b});
}

/// Empty unless all sizes but the batch are static.
std::optional<Window> known_window(N n) {
  const Type& type = n.output().node().type;
  if (!type.ranked || !is_floating(type.dtype) ||
      std::count(type.shape.begin() + 1, type.shape.end(), unknown_dim) > 0 ||
      n.shape(0)[1] == unknown_dim || type.shape.size() > 5)
    return std::nullopt;
  return window_of(n);
}

/// One field of the window as a TensorFlow attribute, with an entry for each axis of an image. An
/// image has two or three spatial axes.
Shape for_each_axis(const Window& window, std::int64_t WindowAxis::* setting) {
  Shape values(window.size() == 1 ? 2 : 1, 1);
  for (const WindowAxis& axis : window) values.push_back(axis.*setting);
  values.push_back(1);
  return values;
}

/// `slide` is given an image that is channels-last and already padded.
Tensor on_padded_image(N n, const Window& window, double fill,
                       const std::function<Tensor(const Tensor&)>& slide) {
  const Shape pads = pads_of(window);
  Tensor x = widened(n.input(0));
  if (std::ranges::max(pads) > 0) x = pad(x, pads, {.value = fill});
  if (window.size() == 1) x = expand_dims(x, 2);
  Shape inward = axes_between(0, x.ndim());
  Shape outward = inward;
  std::rotate(inward.begin() + 1, inward.begin() + 2, inward.end());
  std::rotate(outward.begin() + 1, outward.end() - 1, outward.end());
  const Tensor y = permute_dims(slide(permute_dims(x, inward)), outward);
  return astype(window.size() == 1 ? squeeze(y, 2) : y, n.output().dtype());
}

Tensor convolved(N n) {
  if (!has_attribute(n, "groups"))
    return is_ranked(n.input(0)) ? n.input(0) + along(1, n.input(0).ndim(), n.input(1)) : Tensor();
  const std::optional<Window> window = known_window(n);
  if (!window) return {};
  // Not every TensorFlow kernel supports dilation, so zeros are inserted into the filter.
  Tensor filter = widened(n.input(1));
  Shape steps{1, 1};
  for (const WindowAxis& axis : *window) steps.push_back(axis.dilation);
  if (std::ranges::max(steps) > 1) {
    const Shape none(steps.size());
    filter = apply(pad_op, {filter, scalar_tensor(0, filter.dtype())},
                   {{"before", none}, {"after", none}, {"step", steps}});
  }
  if (window->size() == 1) filter = expand_dims(filter, 2);
  filter = permute_dims(filter, join_shapes({axes_between(2, filter.ndim()), {1, 0}}));

  const Shape strides = for_each_axis(*window, &WindowAxis::stride);
  const std::vector<TfAttribute> tf_attributes{{"strides", strides},
                                               {"padding", std::string("VALID")}};
  const auto groups = n.attr<std::int64_t>("groups");
  return on_padded_image(n, *window, 0, [&](const Tensor& x) {
    if (groups > 1 && filter.shape(-2) == 1 && filter.ndim() == 4 && strides[1] == strides[2])
      return foreign("DepthwiseConv2dNative",
                     {x, reshape(filter, {filter.shape(0), filter.shape(1), groups, -1})},
                     tf_attributes);
    const Tensors images = split(x, Shape(groups, filter.shape(-2)), -1);
    Tensors parts = split(filter, Shape(groups, filter.shape(-1) / groups), -1);
    for (std::size_t i = 0; i < parts.size(); ++i)
      parts[i] = foreign(filter.ndim() == 4 ? "Conv2D" : "Conv3D",
                         {groups == 1 ? x : images[i], parts[i]}, tf_attributes);
    return concat(parts, -1);
  });
}

Tensor pooled(N n) {
  const bool averages = n.output().node().op == &avg_pool_op;
  const std::optional<Window> window = n.inputs().size() == 1 ? known_window(n) : std::nullopt;
  const auto is_plain = [&](const WindowAxis& axis) {
    const WindowAxis::Taps last = axis.taps(axis.output - 1, n.attr<bool>("count_include_pad"));
    const WindowAxis::Taps first = axis.taps(0, n.attr<bool>("count_include_pad"));
    return axis.dilation == 1 &&
           (!averages || (first.count() == axis.size && last.count() == axis.size));
  };
  if (!window || n.output().dtype() == DType::float64 || !std::ranges::all_of(*window, is_plain))
    return {};
  return on_padded_image(
      n, *window, averages ? 0 : -std::numeric_limits<double>::infinity(), [&](const Tensor& x) {
        return foreign(
            fmt::format("{}Pool{}", averages ? "Avg" : "Max", window->size() == 3 ? "3D" : ""), {x},
            {{"ksize", for_each_axis(*window, &WindowAxis::size)},
             {"strides", for_each_axis(*window, &WindowAxis::stride)},
             {"padding", std::string("VALID")}});
      });
}

Tensor normalized(N n, std::string_view op) {
  const int axis = checked_axis(n.attr<int>("axis"));
  const Tensor x = widened(n.input(0));
  const bool is_last = axis == -1 || has_rank(x, axis + 1);
  const Tensor y =
      is_last ? foreign(op, {x}) : transpose(foreign(op, {transpose(x, axis, -1)}), axis, -1);
  return astype(y, n.output().dtype());
}

}  // namespace

Tensor translated_layer(const Call& call) {
  const std::string_view name = call.output().node().op->name;
  if (name == "matmul") return multiplied(call);
  if (name == "convolution") return convolved(call);
  if (name == "max_pool" || name == "avg_pool") return pooled(call);
  if (name == "softmax") return normalized(call, "Softmax");
  return name == "log_softmax" ? normalized(call, "LogSoftmax") : Tensor();
}

}  // namespace plait::tensorflow
