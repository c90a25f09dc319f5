// grid_sample() and affine_grid(). A sample is a weighted sum of a few gathers.
#include "ops/resampling/sampling.hpp"

#include <algorithm>

#include "ops/resampling/resize.hpp"
#include "ops/support.hpp"
#include "plait/activations.hpp"

namespace plait {
namespace {

/// One of the pixels that a sample blends.
struct Neighbour {
  /// A valid index even if the pixel is outside the input.
  Tensor index;
  Tensor inside;
  Tensor weight;
};
using Neighbours = std::vector<Neighbour>;

/// Reflects coordinates into [low, high].
Tensor reflected(const Tensor& place, double low, double high) {
  if (low == high) return zeros_like(place);
  const Tensor phase = remainder(place - low, 2 * (high - low));
  return low + where(phase < high - low, phase, (2 * (high - low)) - phase);
}

Tensor padded(const Tensor& place, std::int64_t size, const GridSampleOptions& options) {
  const auto last = static_cast<double>(size - 1);
  if (options.padding_mode == GridPadding::zeros) return place;
  if (options.padding_mode == GridPadding::border) return hardtanh(place, 0, last);
  const double margin = options.align_corners ? 0 : 0.5;
  return hardtanh(reflected(place, -margin, last + margin), 0, last);
}

Neighbours neighbours_along(const Tensor& given, std::int64_t size,
                            const GridSampleOptions& options) {
  const auto at = [size](const Tensor& pixel, const Tensor& weight) {
    const Tensor inside = logical_and(pixel >= 0, pixel < size);
    return Neighbour{astype(where(inside, pixel, 0), DType::int64), inside, weight};
  };
  // As in PyTorch, the cubic mode applies the padding to each pixel, and the others to the sample
  // point.
  const bool cubic = options.mode == GridSampling::bicubic;
  const Tensor place = cubic ? given : padded(given, size, options);
  if (options.mode == GridSampling::nearest)
    return {at(round(place.detach()), scalar_tensor(1, place.dtype()))};
  const Tensor low = floor(place.detach());
  const Tensor part = place - low;
  if (!cubic) return {at(low, 1 - part), at(low + 1, part)};
  const auto pixel = [&](int step) { return padded(low + step, size, options); };
  const double sharpness = ResizeFilter{}.sharpness;
  return {at(pixel(-1), cubic_far(part + 1, sharpness)), at(pixel(0), cubic_near(part, sharpness)),
          at(pixel(1), cubic_near(1 - part, sharpness)),
          at(pixel(2), cubic_far(2 - part, sharpness))};
}

/// The Cartesian product of `outer` with `inner`, which lie along one more axis of `size`.
Neighbours crossed(const Neighbours& outer, const Neighbours& inner, std::int64_t size) {
  // The count grows exponentially with the rank. This limit allows ten linear axes, or five cubic
  // ones.
  constexpr std::size_t most_neighbours = 1024;
  if (outer.empty()) return inner;
  if (outer.size() * inner.size() > most_neighbours)
    fail("with so many axes, a sample would blend more than {} pixels", most_neighbours);
  Neighbours all;
  for (const Neighbour& a : outer) {
    for (const Neighbour& b : inner)
      all.push_back(
          {(a.index * size) + b.index, logical_and(a.inside, b.inside), a.weight * b.weight});
  }
  return all;
}

Shape sampled_shape(const Call& call) {
  const Shape& x = call.shape(0);
  const Shape& grid = call.shape(1);
  if (x.size() < 3 || grid.size() != x.size() || !sizes_fit(x[0], grid[0]) ||
      !sizes_fit(grid.back(), std::ssize(x) - 2)) {
    fail(
        "the input {} and the grid {} must be [batch, channels, sizes...] and [batch, sizes..., "
        "coordinates], with a coordinate for each size",
        to_string(x), to_string(grid));
  }
  if (std::count(x.begin() + 2, x.end(), 0) > 0) fail("the input {} has no pixels", to_string(x));
  return join_shapes({{x[0], x[1]}, Shape(grid.begin() + 1, grid.end() - 1)});
}

Tensor sample_grid(const Call& call) {
  const GridSampleOptions options{call.attr<GridSampling>("mode"),
                                  call.attr<GridPadding>("padding_mode"),
                                  call.attr<bool>("align_corners")};
  const Tensor x = widened(call.input(0));
  const Tensor points = matrix_transpose(flatten(widened(call.input(1)), 1, -2));
  Tensors places;
  for (int axis = 2; axis < x.ndim(); ++axis) {
    const int row = x.ndim() - 1 - axis;
    const Tensor twice_the_share = slice(points, row, row + 1, {.axes = 1}) + 1;
    places.push_back(options.align_corners ? twice_the_share / 2 * (x.shape(axis) - 1)
                                           : ((twice_the_share * x.shape(axis)) - 1) / 2);
  }
  return reshape(astype(sample_at(x, places, options), call.output().dtype()),
                 call.output().shape());
}

Shape affine_grid_shape(const Call& call) {
  const Shape& size = call.ints("size");
  const std::int64_t axes = std::ssize(size) - 2;
  if (axes < 1 || std::ranges::min(size) < 0 ||
      !std::ranges::equal(call.shape(0), Shape{size[0], axes, axes + 1}, sizes_fit)) {
    fail(
        "theta is {}, but it must be [batch, axes, axes + 1] for a size {} of [batch, channels, "
        "sizes...]",
        to_string(call.shape(0)), to_string(size));
  }
  return join_shapes({{size[0]}, Shape(size.begin() + 2, size.end()), {axes}});
}

/// The last column of theta, plus each other column times the coordinates along its axis.
Tensor map_coordinates(const Call& call) {
  const Shape& shape = call.output().shape();
  const int axes = call.output().ndim() - 2;
  const Tensor theta = expand_dims(widened(call.input(0)), axes_between(1, axes + 1));
  const auto column = [&](int i) { return squeeze(slice(theta, i, i + 1, {.axes = -1}), -1); };
  Tensor grid = column(axes);
  for (int i = 0; i < axes; ++i) {
    const std::int64_t count = shape[axes - i];
    const double reach =
        call.attr<bool>("align_corners") && count > 1 ? 1 : 1 - (1 / static_cast<double>(count));
    Shape along(i + 2, 1);
    along.front() = count;
    grid =
        grid +
        column(i) * reshape(linspace(-reach, reach, count, {theta.dtype(), home_of(theta)}), along);
  }
  return astype(grid, call.output().dtype());
}

/// (theta; size, align_corners)
const Op affine_grid_op{
    .name = "affine_grid",
    .shape = affine_grid_shape,
    .decompose = map_coordinates,
};

}  // namespace

const Op grid_sample_op{.name = "grid_sample", .shape = sampled_shape, .decompose = sample_grid};

Tensor sample_at(const Tensor& x, const Tensors& places, const GridSampleOptions& options) {
  Neighbours neighbours;
  for (int axis = 2; axis < x.ndim(); ++axis) {
    neighbours = crossed(neighbours, neighbours_along(places[axis - 2], x.shape(axis), options),
                         x.shape(axis));
  }
  const Tensor pixels = flatten(x, 2);
  Tensor total;
  for (const auto& [index, inside, weight] : neighbours) {
    const Tensor term = where(inside, take_along_axis(pixels, index) * weight, 0);
    total = total.defined() ? total + term : term;
  }
  return total;
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  return apply(grid_sample_op, in_common_dtype({as_real(x), grid}),
               {{"mode", options.mode},
                {"padding_mode", options.padding_mode},
                {"align_corners", options.align_corners}});
}

Tensor affine_grid(const Tensor& theta, const Ints& size, bool align_corners) {
  return apply(affine_grid_op, {as_real(theta)},
               {{"size", size}, {"align_corners", align_corners}});
}

}  // namespace plait
