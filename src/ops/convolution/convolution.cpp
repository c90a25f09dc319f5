#include "ops/convolution/window.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

Shape convolved_shape(const Call& call) {
  const Shape& x = call.shape(0);
  const Shape& weight = call.shape(1);
  const auto groups = call.attr<std::int64_t>("groups");
  if (x.size() != weight.size() || x.size() < 3) {
    fail("the input {} and the weight {} must have one rank, of 3 or more", to_string(x),
         to_string(weight));
  }
  if (groups < 1 || (weight[0] != unknown_dim && weight[0] % groups != 0)) {
    fail("{} output channels cannot be split into {} groups", weight[0], groups);
  }
  if (x[1] != unknown_dim && (x[1] % groups != 0 || !sizes_fit(x[1] / groups, weight[1]))) {
    fail("the input {} has {} channels, but the weight {} takes {} in each of {} groups",
         to_string(x), x[1], to_string(weight), weight[1], groups);
  }
  return windowed_shape(x[0], weight[0], window_of(call));
}

/// im2col: each group is one matmul of its weights with a matrix that has a column for each window.
Tensor convolve_by_matmul(const Call& call) {
  const Tensor& weight = call.input(1);
  const Shape& shape = call.output().shape();
  const int rank = weight.ndim();
  const auto groups = call.attr<std::int64_t>("groups");
  const std::int64_t depth = element_count({weight.shape().begin() + 1, weight.shape().end()});
  const std::int64_t pixels = element_count({shape.begin() + 2, shape.end()});

  const Shape order =
      join_shapes({{0, 1}, axes_between(rank, (2 * rank) - 2), axes_between(2, rank)});
  const Tensor windows = permute_dims(extract_windows(call.input(0), window_of(call), 0), order);
  return reshape(matmul(reshape(weight, {groups, shape[1] / groups, depth}),
                        reshape(windows, {shape[0], groups, depth, pixels})),
                 shape);
}

/// (y, bias)
const Op add_bias_op{
    .name = "convolution",
    .shape =
        [](const Call& call) {
          if (call.input(1).ndim() != 1 || !sizes_fit(call.shape(1)[0], call.shape(0)[1])) {
            fail("the bias {} must have one value for each of {} channels",
                 to_string(call.shape(1)), call.shape(0)[1]);
          }
          return call.shape(0);
        },
    .expand =
        [](const Call& call) {
          return call.input(0) + per_channel(call.input(1), call.shape(0).size());
        },
};

Tensor convolve(int axes, const Tensor& x, const Tensor& weight, const Tensor& bias,
                const ConvOptions& options) {
  return with_spatial_axes(axes, "conv", x, [&](const Tensor& batch) {
    return convolution(batch, weight, bias, options);
  });
}

}  // namespace

const Op convolution_op{
    .name = "convolution",
    .shape = convolved_shape,
    .decompose = convolve_by_matmul,
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      const Window window = window_of(call);
      const auto groups = call.attr<std::int64_t>("groups");
      return {
          call.needs(0) ? convolution_input_gradient(dy, call.input(1), window, groups) : Tensor(),
          call.needs(1) ? convolution_weight_gradient(call.input(0), dy, window, groups)
                        : Tensor()};
    },
};

Tensor add_channel_bias(const Tensor& y, const Tensor& bias) {
  return bias.defined() ? apply(add_bias_op, {y, astype(bias, y.dtype())}) : y;
}

Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias,
                   const ConvOptions& options) {
  const Tensor y = apply(convolution_op, in_common_dtype({x, weight}),
                         {{"groups", options.groups},
                          {"stride", options.stride},
                          {"padding", options.padding},
                          {"dilation", options.dilation},
                          {"auto_pad", options.auto_pad}});
  return add_channel_bias(y, bias);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return convolve(1, x, weight, bias, options);
}
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return convolve(2, x, weight, bias, options);
}
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return convolve(3, x, weight, bias, options);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  return convolve(1, x, weight, {}, options);
}
Tensor conv2d(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  return convolve(2, x, weight, {}, options);
}
Tensor conv3d(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  return convolve(3, x, weight, {}, options);
}

}  // namespace plait
