// interpolate(): PyTorch's ways to resize.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/resampling/resize.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"
#include "plait/sampling.hpp"

namespace plait {
namespace {

/// An attribute holds only one real number, so each axis's scale is a separate attribute.
constexpr std::array scale_names{"scale_0", "scale_1", "scale_2"};

bool is_cubic(Interpolation mode) {
  return mode == Interpolation::cubic || mode == Interpolation::bicubic;
}
bool is_nearest(Interpolation mode) {
  return mode == Interpolation::nearest || mode == Interpolation::nearest_exact;
}

void check_rank(const Call& call) {
  const int axes = call.input(0).ndim() - 2;
  const auto mode = call.attr<Interpolation>("mode");
  const std::string shape = to_string(call.shape(0));
  if (axes < 1) fail("the input must be [batch, channels, sizes...], not {}", shape);
  if ((mode == Interpolation::bilinear || mode == Interpolation::bicubic) && axes != 2)
    fail("bilinear and bicubic take [batch, channels, height, width], not {}", shape);
  if (mode == Interpolation::trilinear && axes != 3)
    fail("trilinear takes [batch, channels, depth, height, width], not {}", shape);
  const auto given = std::ssize(call.ints("size")) + call.attr<int>("scales");
  if (given != 1 && given != axes)
    fail("the input {} cannot take {} sizes or scales", shape, given);
}

/// The sizes of the result are `unknown_dim` while they are dynamic.
ResizedAxis resized_axis(const Call& call, int index) {
  const Shape& sizes = call.ints("size");
  ResizedAxis axis{.index = index, .input = static_cast<double>(call.shape(0)[index])};
  if (sizes.empty()) {
    axis.scale = call.attr<double>(scale_names.at((index - 2) % call.attr<int>("scales")));
    axis.output = axis.input == unknown_dim ? unknown_dim : std::floor(axis.input * axis.scale);
    if (axis.input == unknown_dim) return axis;
  } else {
    axis.output = static_cast<double>(sizes[(index - 2) % sizes.size()]);
  }
  if (const bool valid = axis.input != 0 && axis.output >= 1 && axis.output <= longest_axis; !valid)
    fail("cannot resize axis {} of {} to {}", index, to_string(call.shape(0)), axis.output);
  if (!sizes.empty() || call.attr<bool>("recompute_scale_factor"))
    axis.scale = axis.output / axis.input;
  return axis;
}

Shape resized_shape(const Call& call) {
  check_rank(call);
  Shape shape = call.shape(0);
  for (int axis = 2; axis < std::ssize(shape); ++axis)
    shape[axis] = std::llround(resized_axis(call, axis).output);
  return shape;
}

Tensor nearest_along(const Tensor& x, const ResizedAxis& axis, bool exact) {
  // Computed in float32, as in PyTorch: the rounding decides positions that fall on a pixel's edge.
  const auto step = static_cast<float>(1 / axis.scale);
  std::vector<double> sources = places_of(axis, [](double i, const ResizedAxis&) { return i; });
  for (double& source : sources)
    source = std::floor(static_cast<float>(source + (exact ? 0.5 : 0)) * step);
  return look_up(x, axis, sources);
}

Tensor filtered_along(const Call& call, const Tensor& x, ResizedAxis axis) {
  const bool cubic = is_cubic(call.attr<Interpolation>("mode"));
  const bool aligned = call.attr<bool>("align_corners");
  if (!call.attr<bool>("antialias"))
    return filtered(x, axis, places_of(axis, aligned ? corners_aligned : half_pixel),
                    {.cubic = cubic});
  // This is Pillow's filter. In PyTorch, align_corners changes only its scale.
  if (aligned) {
    axis.scale = axis.output > 1 && axis.input > 1 ? (axis.output - 1) / (axis.input - 1)
                                                   : std::numeric_limits<double>::infinity();
  }
  return filtered(x, axis, places_of(axis, half_pixel),
                  {.cubic = cubic, .sharpness = -0.5, .inside_only = true, .antialias = true});
}

Tensor resize(const Call& call) {
  const auto mode = call.attr<Interpolation>("mode");
  Tensor x = is_nearest(mode) ? call.input(0) : widened(call.input(0));
  // The last axis is gathered element by element, so it is resized when the others are smallest.
  std::vector<int> order;
  for (int index = x.ndim() - 1; index >= 2; --index)
    order.insert(call.output().shape(index) < x.shape(index) ? order.begin() : order.end(), index);
  for (const int index : order) {
    const ResizedAxis axis = resized_axis(call, index);
    if (axis.output == axis.input && (axis.scale == 1 || !is_cubic(mode))) continue;
    x = is_nearest(mode) ? nearest_along(x, axis, mode == Interpolation::nearest_exact)
                         : filtered_along(call, x, axis);
  }
  return astype(x, call.output().dtype());
}

/// (x; size, scales, the first `scales` of `scale_names`, and the other options)
const Op interpolate_op{
    .name = "interpolate",
    .shape = resized_shape,
    .expand = [](const Call& call) -> Tensor {
      if (call.attr<Interpolation>("mode") != Interpolation::area) return {};
      const Shape& shape = call.output().shape();
      return adaptive_avg_pool(call.input(0), Shape(shape.begin() + 2, shape.end()));
    },
    .decompose = resize,
};

void check(const InterpolateOptions& options) {
  const std::vector<double>& scales = options.scale_factor;
  if (scales.empty() == (options.size.values().empty() && !options.size.pending().defined()))
    fail("interpolate: it takes either a size or a scale_factor");
  if (scales.empty() && options.recompute_scale_factor)
    fail("interpolate: recompute_scale_factor needs a scale_factor, not a size");
  if (scales.size() > scale_names.size() ||
      !std::ranges::all_of(scales, [](double scale) { return scale > 0; }))
    fail("interpolate: the scale_factor cannot be ({})", fmt::join(scales, ", "));
  if ((options.align_corners || options.antialias) &&
      (is_nearest(options.mode) || options.mode == Interpolation::area))
    fail("interpolate: align_corners and antialias are for the linear and cubic modes");
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  check(options);
  Attributes attributes{{"size", options.size},
                        {"mode", options.mode},
                        {"align_corners", options.align_corners},
                        {"recompute_scale_factor", options.recompute_scale_factor},
                        {"antialias", options.antialias},
                        {"scales", options.scale_factor.size()}};
  for (std::size_t i = 0; i < options.scale_factor.size(); ++i)
    attributes.emplace_back(scale_names.at(i), options.scale_factor[i]);
  return apply(interpolate_op, {is_nearest(options.mode) ? x : as_real(x)}, std::move(attributes));
}

}  // namespace plait
