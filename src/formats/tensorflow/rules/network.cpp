// Matmuls, windows, norms, losses and resizing, and their gradients.
#include <algorithm>
#include <cmath>

#include "formats/common/limits.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/tensorflow/rule.hpp"
#include "plait/functional.hpp"
#include "plait/linalg.hpp"
#include "plait/sampling.hpp"

namespace plait::tensorflow {
namespace {

Outputs matrix_product(N n) {
  const auto operand = [&](int i, const char* transposes, const char* adjoins) {
    return n.flag(transposes) || n.flag(adjoins) ? matrix_transpose(n[i]) : n[i];
  };
  const DType dtype = n.dtype("Tout", n[0].dtype());
  return matmul(astype(operand(0, "transpose_a", "adj_x"), dtype),
                astype(operand(1, "transpose_b", "adj_y"), dtype));
}

bool has_channels_first(N n) {
  const std::string& format = n.attr("data_format").s();
  return format.starts_with("NC") || format == "CHANNELS_FIRST";
}

/// Applies `function`, which takes channels-first images, to an image of this rank in the node's
/// format.
template <class Apply>
Tensor on_image(N n, const Tensor& x, int rank, const Apply& function) {
  if (rank < 3) fail("an image cannot have {} axes", rank);
  if (has_channels_first(n)) return function(x);
  Shape inward = axes_between(0, rank);
  Shape outward = inward;
  std::rotate(inward.begin() + 1, inward.end() - 1, inward.end());
  std::rotate(outward.begin() + 1, outward.begin() + 2, outward.end());
  return permute_dims(function(permute_dims(x, inward)), outward);
}

/// The entries for the spatial axes, of a list that has one for each axis, or none.
Shape spatial(N n, const Shape& all) {
  if (all.size() < 3) return {1};
  return has_channels_first(n) ? Shape(all.begin() + 2, all.end())
                               : Shape(all.begin() + 1, all.end() - 1);
}

AutoPad auto_pad_of(N n) {
  return n.attr("padding").s() == "SAME" ? AutoPad::same_upper : AutoPad::none;
}

Shape padding_of(N n) {
  const Shape pairs = n.list("explicit_paddings");
  if (pairs.empty()) return {0};
  Shape padding;
  for (std::size_t side = 0; side < 2; ++side) {
    Shape amounts;
    for (std::size_t i = side; i < pairs.size(); i += 2) amounts.push_back(pairs[i]);
    std::ranges::copy(spatial(n, amounts), std::back_inserter(padding));
  }
  return padding;
}

/// A filter is [sizes..., inputs, outputs]. A depthwise one has outputs for each of its inputs.
Tensor convolved(N n, const Tensor& x, const Tensor& filter) {
  const int rank = filter.ndim();
  return on_image(n, x, rank, [&](const Tensor& image) {
    Shape order = axes_between(0, rank);
    std::rotate(order.begin(), order.end() - 2, order.end());
    Tensor weight = permute_dims(filter, order);
    weight = n.def.op().starts_with("Depthwise") ? expand_dims(flatten(weight, 0, 1), 1)
                                                 : transpose(weight, 0, 1);
    return convolution(image, weight, {},
                       {.stride = spatial(n, n.list("strides")),
                        .padding = padding_of(n),
                        .dilation = spatial(n, n.list("dilations")),
                        .groups = image.shape(1) / std::max<std::int64_t>(weight.shape(1), 1),
                        .auto_pad = auto_pad_of(n)});
  });
}

bool has_channels(N n) {
  return can_run_now(n.inputs, {Needs::ranks}) && has_static_shape(n[1]) &&
         n[0].shape(has_channels_first(n) ? 1 : -1) != unknown_dim;
}

/// A dummy input for a linear op, whose gradient does not depend on the input's values.
Tensor blank(const Tensor& like, const Ints& shape) {
  return broadcast_to(scalar_tensor(0, like.dtype()).to(like.device()), shape);
}

/// Input `varied` holds only the shape of the operand that the gradient is for.
template <int varied>
Outputs convolution_gradient(N n) {
  return adjoint(
      [&](const Tensors& x) {
        return varied == 0 ? convolved(n, x[0], n[1]) : convolved(n, n[0], x[0]);
      },
      {blank(n[2], n[varied])}, n[2]);
}

Tensor pooled(N n, const Tensor& x, const Shape& window, const Shape& strides) {
  const auto pool = n.def.op().starts_with("Max") ? max_pool : avg_pool;
  if (window.size() > 1 &&
      (window[0] != 1 || window[has_channels_first(n) ? 1 : window.size() - 1] != 1))
    fail("pooling across the batch or the channels is not supported");
  return on_image(n, x, static_cast<int>(window.size()), [&](const Tensor& image) {
    return pool(image, spatial(n, window),
                {.stride = spatial(n, strides),
                 .padding = padding_of(n),
                 .count_include_pad = false,
                 .auto_pad = auto_pad_of(n)});
  });
}

Outputs pool_gradient(N n, const Tensor& x) {
  return adjoint(
      [&](const Tensors& y) { return pooled(n, y[0], n.list("ksize"), n.list("strides")); }, {x},
      n[-1]);
}

Outputs biased(N n) { return n[0] + (has_channels_first(n) ? along(1, n[0].ndim(), n[1]) : n[1]); }

Shape all_but_channels(N n, const Tensor& x) {
  Shape axes = axes_between(0, x.ndim());
  axes.erase(axes.begin() + normalize_axis(has_channels_first(n) ? 1 : -1, axes.size()));
  return axes;
}

Tensor normalized(N n, const Tensor& x, const Tensor& scale, const Tensor& offset,
                  const Tensor& centre, const Tensor& variance) {
  const Tensor y = on_image(n, x, x.ndim(), [&](const Tensor& image) {
    return batch_norm(widened(image), centre, variance, scale, offset,
                      {.eps = n.real("epsilon", 1e-4)});
  });
  return astype(y, x.dtype());
}

std::pair<Tensor, Tensor> statistics_of(N n, const Tensor& x) {
  return {mean(widened(x), all_but_channels(n, x)), var(widened(x), all_but_channels(n, x))};
}

/// The last three outputs are for the gradient op: the two statistics that were used, and a filler.
Outputs batch_normalized(N n) {
  if (!n.flag("is_training", true))
    return {normalized(n, n[0], n[1], n[2], n[3], n[4]), n[3], n[4], n[3], n[4], n[4]};
  const auto [centre, variance] = statistics_of(n, n[0]);
  const Tensor count =
      astype(prod(take(shape_of(n[0]), tensor(all_but_channels(n, n[0])))), variance.dtype());
  const double share = n.real("exponential_avg_factor", 1);
  const auto running = [&](const Tensor& old, const Tensor& now) {
    return share == 1 ? now : old + ((now - old) * share);
  };
  return {normalized(n, n[0], n[1], n[2], centre, variance),
          running(n[3], centre),
          running(n[4], variance * count / maximum(count - 1, 1)),
          centre,
          variance,
          variance};
}

Outputs batch_norm_gradient(N n) {
  const auto forward = [&](const Tensors& x) {
    const auto [centre, variance] =
        n.flag("is_training", true) ? statistics_of(n, x[0]) : std::pair(n[3], n[4]);
    return normalized(n, x[0], x[1], x[2], centre, variance);
  };
  Tensors gradients = adjoint(forward, {n[1], n[2], n[2]}, n[0]);
  gradients.resize(5, slice(gradients[1], 0, 0));
  return gradients;
}

Tensor response_normalized(N n, const Tensor& x) {
  const std::int64_t radius = checked_count("depth_radius", n.number("depth_radius", 5));
  const Tensor squares = sum(unfold(pad(square(x), {radius, radius}), 3, (2 * radius) + 1, 1), -1);
  return x * pow((squares * n.real("alpha", 1)) + n.real("bias", 1), -n.real("beta", 0.5));
}

Outputs dense_cross_entropy(N n) {
  const Tensor logs = log_softmax(n[0]);
  return {-sum(where(n[1] == 0, 0, logs) * n[1], -1), exp(logs) - n[1]};
}

Outputs sparse_cross_entropy(N n) {
  const Tensor labels = expand_dims(n[1], -1);
  const Tensor logs = log_softmax(n[0]);
  const Tensor classes = arange(take(shape_of(n[0]), int64_tensor(-1)));
  return {-squeeze(take_along_axis(logs, labels), -1),
          exp(logs) - astype(labels == classes, n[0].dtype())};
}

/// The height and the width in input 1.
Shape image_size(N n) {
  Shape size = n.integers(1);
  if (size.size() != 2 || std::ranges::min(size) < 0)
    fail("its size cannot be {}", to_string(size));
  return size;
}

/// Without half-pixel centres or aligned corners, the first pixels of input and output coincide.
Tensor resized(N n, Tensor x, const Shape& size, bool is_linear) {
  const bool aligns = n.flag("align_corners");
  const bool centres = n.flag("half_pixel_centers");
  if (is_linear && (aligns || centres)) {
    return on_image(n, x, 4, [&](const Tensor& image) {
      return interpolate(image,
                         {.size = size, .mode = Interpolation::bilinear, .align_corners = aligns});
    });
  }
  for (int axis = 1; axis <= 2; ++axis) {
    const std::int64_t last = x.shape(axis) - 1;
    const std::int64_t count = size[axis - 1];
    const float scale = aligns && count > 1
                            ? static_cast<float>(last) / static_cast<float>(count - 1)
                            : static_cast<float>(last + 1) / static_cast<float>(count);
    const Tensor steps = arange(0, count, 1, {DType::float32, home_of(x)});
    const Tensor places = (steps + (centres ? 0.5 : 0)) * scale;
    const auto at = [&](const Tensor& place) {
      return take(x, minimum(astype(place, DType::int64), last), axis);
    };
    x = is_linear
            ? at(places) + ((at(places + 1) - at(places)) * along(axis, 4, places - floor(places)))
            : at(aligns ? places + 0.5 : places);
  }
  return x;
}

bool has_image_sizes(N n) {
  return can_run_now(n.inputs, {Needs::ranks}) && n[0].shape(1) != unknown_dim &&
         n[0].shape(2) != unknown_dim;
}

Outputs resize_gradient(N n, const Tensor& x, bool is_linear) {
  const Shape size{n[0].shape(1), n[0].shape(2)};
  return astype(adjoint([&](const Tensors& y) { return resized(n, y[0], size, is_linear); },
                        {astype(x, n[0].dtype())}, n[0])[0],
                x.dtype());
}

Outputs nearest_gradient(N n) {
  const Shape size = image_size(n);
  const Shape shape{n[0].shape(0), size[0], size[1], n[0].shape(3)};
  return resize_gradient(n, blank(n[0], shape), false);
}

constexpr std::string_view batch_norm_outputs =
    "y:T batch_mean=float32 batch_variance=float32 reserve_space_1=float32 "
    "reserve_space_2=float32 reserve_space_3=float32";
constexpr std::string_view batch_norm_gradients =
    "x_backprop:T scale_backprop=float32 offset_backprop=float32 reserve_space_4=float32 "
    "reserve_space_5=float32";

}  // namespace

Rules network_rules() {
  return {
      {"MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", matrix_product},
      {"Einsum", [](N n) -> Outputs { return einsum(n.attr("equation").s(), n.inputs); }},
      {"BiasAdd BiasAddV1", biased,
       [](N n) { return !has_channels_first(n) || can_run_now(n.inputs, {Needs::ranks}); }},
      {"BiasAddGrad", [](N n) -> Outputs { return sum(n[0], all_but_channels(n, n[0])); },
       Needs::ranks},

      {"Conv Conv2D Conv3D DepthwiseConv2dNative",
       [](N n) -> Outputs { return convolved(n, n[0], n[1]); }, has_channels},
      {"Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
       convolution_gradient<0>, Needs::no_symbols, reads(0)},
      {"Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter",
       convolution_gradient<1>, Needs::no_symbols, reads(1)},
      {"MaxPool MaxPool3D AvgPool AvgPool3D",
       [](N n) -> Outputs { return pooled(n, n[0], n.list("ksize"), n.list("strides")); }},
      {"MaxPoolV2", [](N n) -> Outputs { return pooled(n, n[0], n.integers(1), n.integers(2)); },
       Needs::nothing, reads(1, 2)},
      {"MaxPoolGrad MaxPool3DGrad", [](N n) { return pool_gradient(n, n[0]); }, Needs::no_symbols},
      {"AvgPoolGrad AvgPool3DGrad", [](N n) { return pool_gradient(n, blank(n[1], n[0])); },
       Needs::no_symbols, reads(0)},

      {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", batch_normalized, Needs::ranks, reads(),
       batch_norm_outputs},
      {"FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3", batch_norm_gradient,
       Needs::no_symbols, reads(), batch_norm_gradients},
      {"LRN", [](N n) -> Outputs { return response_normalized(n, n[0]); }},
      {"LRNGrad",
       [](N n) -> Outputs {
         return adjoint([&](const Tensors& x) { return response_normalized(n, x[0]); }, {n[1]},
                        n[0]);
       },
       Needs::no_symbols},
      {"Softmax", [](N n) -> Outputs { return softmax(n[0]); }},
      {"LogSoftmax", [](N n) -> Outputs { return log_softmax(n[0]); }},
      {"SoftmaxCrossEntropyWithLogits", dense_cross_entropy, Needs::nothing, reads(),
       "loss backprop"},
      {"SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy, Needs::nothing, reads(),
       "loss backprop"},

      {"ResizeBilinear",
       [](N n) -> Outputs { return resized(n, astype(n[0], DType::float32), image_size(n), true); },
       has_image_sizes, reads(1), "output=float32"},
      {"ResizeNearestNeighbor",
       [](N n) -> Outputs { return resized(n, n[0], image_size(n), false); }, has_image_sizes,
       reads(1)},
      {"ResizeBilinearGrad", [](N n) { return resize_gradient(n, n[1], true); }, Needs::no_symbols},
      {"ResizeNearestNeighborGrad", nearest_gradient, Needs::no_symbols, reads(1)},
  };
}

}  // namespace plait::tensorflow
