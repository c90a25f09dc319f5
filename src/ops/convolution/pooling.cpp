#include "ops/convolution/window.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

Shape pooled_shape(const Call& call) {
  const Window window = window_of(call);
  return windowed_shape(call.shape(0)[0], call.shape(0)[1], window);
}

/// The axes of extract_windows() that run over one window.
Ints window_axes(const Window& window) { return axes_between(-std::ssize(window), 0); }

Tensor locate_maxima(const Call& call) {
  const Window window = window_of(call);
  return first_maxima(call.input(0), [&](const Tensor& x, Scalar fill) {
    return extract_windows(x, window, fill);
  });
}

/// As in PyTorch, the first of equal maxima gets all of the gradient.
Tensor spread_to_maxima(const Call& call) {
  const Tensor pixels = flatten(call.input(0), 2);
  const Tensor sources = flatten(locate_maxima(call), 2);
  return reshape(scatter_add(zeros_like(pixels), sources, flatten(call.input(1), 2)),
                 call.shape(0));
}

const Op max_pool_indices_op{
    .name = "max_pool_indices",
    .dtype = [](const Call&) { return DType::int64; },
    .shape = pooled_shape,
    .decompose = locate_maxima,
};

/// The divisor of each window's sum.
Tensor window_sizes(const Call& call, DType dtype) {
  Tensor counts = scalar_tensor(1, dtype);
  for (const WindowAxis& axis : window_of(call)) {
    std::vector<std::int64_t> taps(table_size({axis.output}));
    for (std::int64_t i = 0; i < axis.output; ++i)
      taps[i] = axis.taps(i, call.attr<bool>("count_include_pad")).count();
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

/// The window sums are a depthwise convolution with a filter of ones.
Tensors avg_pool_gradient(const Call& call, const Tensor& dy) {
  if (dy.size() == 0) return {Tensor()};
  const Window window = window_of(call);
  const Shape filter = windowed_shape(dy.shape(1), 1, window, &WindowAxis::size);
  const Tensor ones = full(filter, 1, {dy.dtype(), home_of(dy)});
  // Half precision cannot represent the size of a large window.
  const Tensor wide = widened(dy);
  const Tensor shares = astype(wide / window_sizes(call, wide.dtype()), dy.dtype());
  return {convolution_input_gradient(shares, ones, window, dy.shape(1))};
}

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

Tensor pool(int axes, const Op& op, const Tensor& x, const Ints& kernel_size,
            const PoolOptions& options) {
  return with_spatial_axes(
      axes, op.name, x, [&](const Tensor& batch) { return pool(op, batch, kernel_size, options); });
}

}  // namespace

Tensor first_maxima(const Tensor& x,
                    const std::function<Tensor(const Tensor&, Scalar)>& windows_of) {
  Shape plane = x.shape();
  plane[0] = plane[1] = 1;
  // Padding is given the last position, so that it never wins a tie.
  const std::int64_t last = element_count(plane) - 1;
  const Tensor positions = windows_of(reshape(positions_along(flatten(x, 2), 2), plane), last);
  const Tensor windows = windows_of(x, identity_of(Reducer::max, x.dtype()));
  const Ints axes = axes_between(x.ndim(), windows.ndim());
  const Tensor wins = logical_or(windows == max(windows, axes, keepdims), isnan(windows));
  return min(where(wins, positions, last), axes);
}

const Op max_pool_op{
    .name = "max_pool",
    .shape = pooled_shape,
    .decompose =
        [](const Call& call) {
          const Window window = window_of(call);
          const Scalar lowest = identity_of(Reducer::max, call.input(0).dtype());
          return max(extract_windows(call.input(0), window, lowest), window_axes(window));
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

Tensor max_pool_indices(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  return pool(max_pool_indices_op, x, kernel_size, options);
}

Tensor max_pool1d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  return pool(1, max_pool_op, x, kernel_size, options);
}
Tensor max_pool2d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  return pool(2, max_pool_op, x, kernel_size, options);
}
Tensor max_pool3d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  return pool(3, max_pool_op, x, kernel_size, options);
}

Tensor avg_pool1d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  return pool(1, avg_pool_op, as_real(x), kernel_size, options);
}
Tensor avg_pool2d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  return pool(2, avg_pool_op, as_real(x), kernel_size, options);
}
Tensor avg_pool3d(const Tensor& x, const Ints& kernel_size, const PoolOptions& options) {
  return pool(3, avg_pool_op, as_real(x), kernel_size, options);
}

}  // namespace plait
