// Resize and Upsample.
#include "ops/resampling/resize.hpp"

#include <cmath>
#include <map>

#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

using Axis = ResizedAxis;

Mapping mapping_of(const Node& n) {
  static const std::map<std::string_view, Mapping> mappings{
      {"half_pixel", half_pixel},
      {"asymmetric", [](double i, const Axis& a) { return i / a.scale; }},
      {"tf_half_pixel_for_nn", [](double i, const Axis& a) { return (i + 0.5) / a.scale; }},
      {"pytorch_half_pixel",
       [](double i, const Axis& a) { return a.output > 1 ? half_pixel(i, a) : 0; }},
      {"half_pixel_symmetric",
       [](double i, const Axis& a) {
         return half_pixel(i, a) + ((a.input - (a.output / a.scale)) / 2);
       }},
      {"align_corners", corners_aligned},
  };
  return mappings.at(
      n.attr("coordinate_transformation_mode", n.opset() < 11 ? "asymmetric" : "half_pixel"));
}

double nearest(const Node& n, double coordinate, const Axis& axis) {
  // Scales are float32, so a coordinate that should be an integer or a half may be slightly off.
  coordinate = static_cast<float>(coordinate);
  if (n.opset() < 11) return axis.scale < 1 ? std::ceil(coordinate) : std::floor(coordinate);
  const std::string_view mode = n.attr("nearest_mode", "round_prefer_floor");
  if (mode == "floor") return std::floor(coordinate);
  if (mode == "ceil") return std::ceil(coordinate);
  return mode == "round_prefer_ceil" ? std::floor(coordinate + 0.5) : std::ceil(coordinate - 0.5);
}

/// Samples x at these coordinates along the axis.
Tensor resampled(const Node& n, const Tensor& x, const Axis& axis, Reals coordinates) {
  if (const std::string_view mode = n.attr("mode", "nearest"); mode != "nearest") {
    return filtered(as_wide_real(x), axis, coordinates,
                    {.cubic = mode == "cubic",
                     .sharpness = n.attr("cubic_coeff_a", -0.75),
                     .inside_only = n.attr("exclude_outside", false),
                     .antialias = n.attr("antialias", false)});
  }
  for (double& coordinate : coordinates) coordinate = nearest(n, coordinate, axis);
  return look_up(x, axis, coordinates);
}

/// Interpolated values as `dtype`. Integers are rounded, and saturate where a cubic overshoots.
Tensor rounded_to(const Tensor& y, DType dtype) {
  if (y.dtype() == dtype || !is_integer(dtype)) return astype(y, dtype);
  const double beyond = std::ldexp(1, bit_width(dtype) - (is_unsigned(dtype) ? 0 : 1));
  const double highest = std::floor(std::nextafter(beyond, 0));
  return astype(clip(round(y), is_unsigned(dtype) ? 0 : -beyond, highest), dtype);
}

/// If the node asks to keep the aspect ratio, gives all axes the smallest or the largest scale.
void keep_aspect_ratio(const Node& n, std::vector<Axis>& axes) {
  const std::string_view policy = n.attr("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch" || axes.empty()) return;
  const auto [least, most] = std::ranges::minmax(axes, {}, &Axis::scale);
  for (Axis& axis : axes) {
    axis.scale = policy == "not_larger" ? least.scale : most.scale;
    axis.output = std::round(axis.input * axis.scale);
  }
}

std::vector<Axis> axes_of(const Node& n) {
  const Tensor& x = n.input(0);
  const bool by_size = n.has_input(3) && n.input(3).size() > 0;
  const std::size_t scales = n.opset() < 11 ? 1 : 2;
  const Reals targets =
      n.has("scales") ? n.reals("scales") : n.input(by_size ? 3 : scales).to_vector<double>();
  const Integers indices = n.attr("axes", axes_between(0, x.ndim()));
  if (targets.size() != indices.size()) {
    fail("{} axes cannot take {} scales or sizes", indices.size(), targets.size());
  }

  std::vector<Axis> axes;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    Axis axis{.index = normalize_axis(indices[i], x.ndim())};
    if (std::ranges::count(axes, axis.index, &Axis::index) > 0) fail("axis {} repeats", axis.index);
    axis.input = static_cast<double>(x.shape(axis.index));
    // The product is rounded to float32 first, so that 10 elements scaled by 0.7F become 7.
    axis.output = by_size ? targets[i] : std::floor(static_cast<float>(axis.input * targets[i]));
    if (!by_size) axis.scale = targets[i];
    if (by_size && axis.output != axis.input) axis.scale = axis.output / axis.input;
    axes.push_back(axis);
  }
  if (by_size) keep_aspect_ratio(n, axes);
  for (const Axis& axis : axes) {
    const bool valid =
        (axis.scale > 0 || (by_size && axis.output == 0)) && axis.output <= longest_axis;
    if (!valid) fail("cannot resize a length of {} to {}", axis.input, axis.output);
  }
  return axes;
}

/// Spreads the output coordinates evenly from `start` to `end`, where 0 means the input's first
/// element and 1 its last.
Reals coordinates_in_region(const Axis& axis, double start, double end) {
  Reals coordinates = places_of(
      axis, [](double i, const Axis& a) { return a.output > 1 ? i / (a.output - 1) : 0.5; });
  // Rounding to float32, the dtype of the region, puts a coordinate that should be on the edge
  // exactly there.
  for (double& coordinate : coordinates)
    coordinate = static_cast<float>(std::lerp(start, end, coordinate) * (axis.input - 1));
  return coordinates;
}

Tensor cropped_and_resized(const Node& n, const std::vector<Axis>& axes) {
  const Reals region = n.input(1).to_vector<double>();
  if (region.size() != 2 * axes.size()) {
    fail("{} axes take a roi of {} numbers, not {}", axes.size(), 2 * axes.size(), region.size());
  }
  Tensor x = n.input(0);
  Tensor inside = full(Shape{}, true, {.dtype = DType::bool_});
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    const double start = region[i];
    const double end = region[axes.size() + i];
    if (axis.output == axis.input && start == 0 && end == 1) continue;
    const Tensor coordinates = tensor(coordinates_in_region(axis, start, end));
    const Tensor nearest_inside = clip(coordinates, 0, axis.input - 1);
    inside = logical_and(inside, along(axis.index, x.ndim(), coordinates == nearest_inside));
    x = resampled(n, x, axis, nearest_inside.to_vector<double>());
  }
  const DType dtype = n.input(0).dtype();
  const Tensor fill = full(Shape{}, n.attr("extrapolation_value", 0.0), {.dtype = DType::float64});
  return where(inside, rounded_to(x, dtype), rounded_to(fill, dtype));
}

Tensor resized(const Node& n) {
  const std::vector<Axis> axes = axes_of(n);
  if (n.attr("coordinate_transformation_mode", "") == "tf_crop_and_resize")
    return cropped_and_resized(n, axes);
  Tensor x = n.input(0);
  for (const Axis& axis : axes) {
    if (axis.scale != 1) x = resampled(n, x, axis, places_of(axis, mapping_of(n)));
  }
  return rounded_to(x, n.input(0).dtype());
}

}  // namespace

Rules resize_rules() {
  return {
      {"Resize",
       {"axes mode=nearest|linear|cubic cubic_coeff_a extrapolation_value "
        "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "
        "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
        "align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
        "antialias exclude_outside keep_aspect_ratio_policy=stretch|not_larger|not_smaller",
        Needs::values},
       resized},
      {"Upsample", {"scales mode=nearest|linear|bilinear", Needs::values}, resized},
  };
}

}  // namespace plait::onnx
