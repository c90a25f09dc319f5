// Pooling to a given output size. If that size divides the input's, it is ordinary pooling.
#include <algorithm>

#include "ops/convolution/window.hpp"
#include "ops/eager_fusion.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

Shape adapted_shape(const Call& call) {
  Shape shape = call.shape(0);
  const Shape& sizes = call.ints("output_size");
  if (shape.size() < 3 || (sizes.size() != 1 && sizes.size() != shape.size() - 2) ||
      std::ranges::min(sizes) < 1 || std::count(shape.begin() + 2, shape.end(), 0) > 0) {
    fail("cannot adaptive_pool {} to a size of {}", to_string(shape), to_string(sizes));
  }
  for (std::size_t i = 2; i < shape.size(); ++i) shape[i] = sizes[(i - 2) % sizes.size()];
  return shape;
}

/// The kernel size of the equivalent ordinary pooling, if there is one.
std::optional<Shape> even_kernel(const Call& call) {
  Shape kernel;
  for (std::size_t axis = 2; axis < call.shape(0).size(); ++axis) {
    const std::int64_t count = call.output().shape()[axis];
    if (call.shape(0)[axis] % count != 0) return std::nullopt;
    kernel.push_back(call.shape(0)[axis] / count);
  }
  return kernel;
}

/// The windows along one axis, padded to equal length by repeating a short window's last element.
struct Bins {
  Bins(std::int64_t size, std::int64_t count) {
    // A window may overlap each neighbour by one. This check also keeps the index arithmetic below
    // from overflowing.
    table_size({count, ceil_div(size, count) + 1});
    for (std::int64_t i = 0; i < count; ++i)
      lengths.push_back(ceil_div((i + 1) * size, count) - (i * size / count));
    longest = std::ranges::max(lengths);
    for (std::int64_t i = 0; i < count; ++i) {
      for (std::int64_t tap = 0; tap < longest; ++tap)
        sources.push_back((i * size / count) + std::min(tap, lengths[i] - 1));
    }
  }

  /// Gathers the windows of x: `axis` indexes them, and a new axis after it runs within each.
  [[nodiscard]] Tensor of(const Tensor& x, int axis) const {
    return take(x, tensor(sources, {std::ssize(lengths), longest}, {.device = home_of(x)}), axis);
  }

  std::vector<std::int64_t> lengths;
  std::int64_t longest = 0;
  std::vector<std::int64_t> sources;
};

Tensor average_uneven_bins(const Call& call) {
  const Shape& target = call.output().shape();
  const int rank = call.output().ndim();
  Tensor x = widened(call.input(0));
  for (int axis = 2; axis < rank; ++axis) {
    const Bins bins(x.shape(axis), target[axis]);
    const Tensor windows = bins.of(x, axis);
    Shape along(windows.ndim() - axis, 1);
    along.front() = target[axis];
    const Tensor lengths = tensor(bins.lengths, along, {.device = home_of(x)});
    const Tensor terms = windows / astype(lengths, x.dtype());
    x = sum(where(positions_along(windows, axis + 1) < lengths, terms, 0), axis + 1);
  }
  return astype(x, call.output().dtype());
}

Tensor average_bins(const Call& call) {
  const Shape& target = call.output().shape();
  if (element_count({target.begin() + 2, target.end()}) == 1)
    return mean(call.input(0), axes_between(2, std::ssize(target)), keepdims);
  if (const auto kernel = even_kernel(call)) return avg_pool(call.input(0), *kernel);
  return fused_expansion<average_uneven_bins>(call);
}

Tensor locate_adaptive_maxima(const Call& call) {
  return first_maxima(call.input(0), [&](Tensor x, Scalar /*fill*/) {
    for (int axis = 2; axis < call.output().ndim(); ++axis) {
      x = Bins(x.shape(axis), call.output().shape(axis)).of(x, axis);
      std::vector<std::int64_t> order = axes_between(0, x.ndim());
      std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
      x = permute_dims(x, order);
    }
    return x;
  });
}

Tensor maxima_of_uneven_bins(const Call& call) {
  Tensor x = call.input(0);
  for (int axis = 2; axis < x.ndim(); ++axis)
    x = max(Bins(x.shape(axis), call.output().shape(axis)).of(x, axis), axis + 1);
  return x;
}

Tensor pick_maxima(const Call& call) {
  const Tensor& x = call.input(0);
  if (const auto kernel = even_kernel(call)) return max_pool(x, *kernel);
  // Only a gradient needs to know where the maxima are.
  if (runs_eagerly({x}) && !x.requires_grad()) return fused_expansion<maxima_of_uneven_bins>(call);
  const Tensor indices = adaptive_max_pool_indices(x, call.ints("output_size"));
  return reshape(take_along_axis(flatten(x, 2), flatten(indices, 2)), call.output().shape());
}

const Op adaptive_avg_pool_op{
    .name = "adaptive_avg_pool",
    .shape = adapted_shape,
    .expand = average_bins,
};

const Op adaptive_max_pool_op{
    .name = "adaptive_max_pool",
    .shape = adapted_shape,
    .expand = pick_maxima,
};

const Op adaptive_max_pool_indices_op{
    .name = "adaptive_max_pool_indices",
    .dtype = [](const Call&) { return DType::int64; },
    .shape = adapted_shape,
    .decompose = locate_adaptive_maxima,
};

Tensor adaptive_pool(const Op& op, const Tensor& x, const Ints& output_size) {
  return apply(op, {x}, {{"output_size", output_size}});
}

Tensor adaptive_pool(int axes, const Op& op, const Tensor& x, const Ints& output_size) {
  return with_spatial_axes(
      axes, op.name, x, [&](const Tensor& batch) { return adaptive_pool(op, batch, output_size); });
}

}  // namespace

Tensor adaptive_avg_pool(const Tensor& x, const Ints& output_size) {
  return adaptive_pool(adaptive_avg_pool_op, as_real(x), output_size);
}
Tensor adaptive_avg_pool1d(const Tensor& x, const Ints& output_size) {
  return adaptive_pool(1, adaptive_avg_pool_op, as_real(x), output_size);
}
Tensor adaptive_avg_pool2d(const Tensor& x, const Ints& output_size) {
  return adaptive_pool(2, adaptive_avg_pool_op, as_real(x), output_size);
}
Tensor adaptive_avg_pool3d(const Tensor& x, const Ints& output_size) {
  return adaptive_pool(3, adaptive_avg_pool_op, as_real(x), output_size);
}

Tensor adaptive_max_pool(const Tensor& x, const Ints& output_size) {
  return adaptive_pool(adaptive_max_pool_op, x, output_size);
}
Tensor adaptive_max_pool1d(const Tensor& x, const Ints& output_size) {
  return adaptive_pool(1, adaptive_max_pool_op, x, output_size);
}
Tensor adaptive_max_pool2d(const Tensor& x, const Ints& output_size) {
  return adaptive_pool(2, adaptive_max_pool_op, x, output_size);
}
Tensor adaptive_max_pool3d(const Tensor& x, const Ints& output_size) {
  return adaptive_pool(3, adaptive_max_pool_op, x, output_size);
}

Tensor adaptive_max_pool_indices(const Tensor& x, const Ints& output_size) {
  return adaptive_pool(adaptive_max_pool_indices_op, x, output_size);
}

}  // namespace plait
