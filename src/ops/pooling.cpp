#include <algorithm>

#include "ops/records.hpp"
#include "ops/support.hpp"
#include "ops/window.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

Shape pooled_shape(const Call& call) {
  const Window window = window_of(call);
  return windowed_shape(call.shape(0)[0], call.shape(0)[1], window);
}

/// The axes of extract_windows() that run over one window.
Ints window_axes(const Window& window) { return axes_between(-std::ssize(window), 0); }

Tensor windows_for_max(const Tensor& x, const Window& window) {
  return extract_windows(x, window, identity_of(Reducer::max, x.dtype()));
}

/// As in PyTorch, the first of equal maxima gets all of the gradient.
Tensor spread_to_maxima(const Call& call) {
  const Tensor& x = call.input(0);
  const Tensor& dy = call.input(1);
  const Window window = window_of(call);
  const auto in_rows = [&](const Tensor& windows) {
    return flatten(flatten(windows, x.ndim()), 2, -2);
  };
  Shape plane = x.shape();
  plane[0] = plane[1] = 1;
  const Tensor pixels = flatten(x, 2);
  const Tensor positions =
      in_rows(extract_windows(reshape(positions_along(pixels, 2), plane), window, 0));
  const Tensor winners = argmax(in_rows(windows_for_max(x, window)), -1, keepdims);
  const Tensor sources = squeeze(take_along_axis(positions, winners), -1);
  return reshape(scatter_add(zeros_like(pixels), sources, flatten(dy, 2)), x.shape());
}

/// What the sum of each window is divided by.
Tensor window_sizes(const Call& call, DType dtype) {
  Tensor counts = scalar_tensor(1, dtype);
  for (const WindowAxis& axis : window_of(call)) {
    std::vector<std::int64_t> taps;
    for (std::int64_t i = 0; i < axis.output; ++i)
      taps.push_back(axis.taps(i, call.attr<bool>("count_include_pad")).count());
    counts =
        expand_dims(counts, -1) * tensor(taps, {axis.output}, {.dtype = dtype, .device = Device()});
  }
  return counts.to(home_of(call.input(0)));
}

Tensor average_windows(const Call& call) {
  const Tensor x = widened(call.input(0));
  const Window window = window_of(call);
  const Tensor totals = sum(extract_windows(x, window, 0), window_axes(window));
  return astype(totals / window_sizes(call, x.dtype()), call.output().dtype());
}

/// The sums are a depthwise convolution with ones.
Tensors avg_pool_gradient(const Call& call, const Tensor& dy) {
  if (dy.size() == 0) return {Tensor()};
  const Window window = window_of(call);
  Shape filter{dy.shape(1), 1};
  for (const WindowAxis& axis : window) filter.push_back(axis.size);
  const Tensor ones = full(filter, 1, {dy.dtype(), home_of(dy)});
  return {
      convolution_input_gradient(dy / window_sizes(call, dy.dtype()), ones, window, dy.shape(1))};
}

Tensor expand_adaptive(const Call& call) {
  const Shape& target = call.output().shape();
  Tensor x = call.input(0);
  Shape kernel;
  for (int axis = 2; axis < x.ndim(); ++axis) {
    if (x.shape(axis) > 0 && x.shape(axis) % target[axis] == 0)
      kernel.push_back(x.shape(axis) / target[axis]);
  }
  if (element_count({target.begin() + 2, target.end()}) == 1)
    return mean(x, axes_between(2, x.ndim()), keepdims);
  if (std::ssize(kernel) == x.ndim() - 2) return avg_pool(x, kernel);
  for (int axis = 2; axis < x.ndim(); ++axis) {
    Tensors bins;
    for (std::int64_t i = 0; i < target[axis]; ++i) {
      const std::int64_t start = i * x.shape(axis) / target[axis];
      const std::int64_t stop = ceil_div((i + 1) * x.shape(axis), target[axis]);
      bins.push_back(mean(slice(x, start, stop, {.axes = axis}), axis, keepdims));
    }
    x = concat(bins, axis);
  }
  return x;
}

const Op adaptive_avg_pool_op{
    .name = "adaptive_avg_pool",
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(0);
          const Shape& sizes = call.ints("output_size");
          if (shape.size() < 3 || (sizes.size() != 1 && sizes.size() != shape.size() - 2) ||
              std::ranges::min(sizes) < 1) {
            fail("cannot pool {} to a size of {}", to_string(shape), to_string(sizes));
          }
          for (std::size_t i = 2; i < shape.size(); ++i) shape[i] = sizes[(i - 2) % sizes.size()];
          return shape;
        },
    .expand = expand_adaptive,
};

Tensor pool(const Op& op, const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  return apply(op, {x},
               {{"kernel_size", kernel_size},
                {"stride", options.stride},
                {"padding", options.padding},
                {"dilation", options.dilation},
                {"auto_pad", options.auto_pad},
                {"ceil_mode", options.ceil_mode},
                {"count_include_pad", options.count_include_pad}});
}

}  // namespace

const Op max_pool_op{
    .name = "max_pool",
    .shape = pooled_shape,
    .decompose =
        [](const Call& call) {
          const Window window = window_of(call);
          return max(windows_for_max(call.input(0), window), window_axes(window));
        },
    .gradient = [](const Call& call, const Tensor& dy) -> Tensors {
      return {apply(max_pool_gradient_op, {call.input(0).detach(), dy},
                    call.output().node().attributes)};
    },
};

const Op max_pool_gradient_op{
    .name = "max_pool_gradient",
    .shape = same_as_input,
    .decompose = spread_to_maxima,
};

const Op avg_pool_op{
    .name = "avg_pool",
    .shape = pooled_shape,
    .decompose = average_windows,
    .gradient = avg_pool_gradient,
};

Tensor max_pool(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  return pool(max_pool_op, x, kernel_size, options);
}
Tensor avg_pool(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  return pool(avg_pool_op, as_real(x), kernel_size, options);
}

Tensor adaptive_avg_pool(const Tensor& x, const Ints& output_size) {
  return apply(adaptive_avg_pool_op, {as_real(x)}, {{"output_size", output_size}});
}

Tensor max_pool2d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  require_images(x, "max_pool2d");
  return max_pool(x, kernel_size, options);
}

Tensor avg_pool2d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  require_images(x, "avg_pool2d");
  return avg_pool(x, kernel_size, options);
}

Tensor adaptive_avg_pool2d(const Tensor& x, const Ints& output_size) {
  require_images(x, "adaptive_avg_pool2d");
  return adaptive_avg_pool(x, output_size);
}

}  // namespace plait
