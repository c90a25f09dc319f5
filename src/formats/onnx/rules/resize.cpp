// Resize and Upsample.
#include "ops/resize.hpp"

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

double nearest(const Node& n, double place, const Axis& axis) {
  // Scales are float32, so a place that is meant to be whole, or a half, may miss by a little.
  place = static_cast<float>(place);
  if (n.opset() < 11) return axis.scale < 1 ? std::ceil(place) : std::floor(place);
  const std::string_view mode = n.attr("nearest_mode", "round_prefer_floor");
  if (mode == "floor") return std::floor(place);
  if (mode == "ceil") return std::ceil(place);
  return mode == "round_prefer_ceil" ? std::floor(place + 0.5) : std::ceil(place - 0.5);
}

Tensor resized_along(const Node& n, const Tensor& x, const Axis& axis) {
  std::vector<double> places = places_of(axis, mapping_of(n));
  if (const std::string_view mode = n.attr("mode", "nearest"); mode != "nearest") {
    return filtered(x, axis, places,
                    {.cubic = mode == "cubic",
                     .sharpness = n.attr("cubic_coeff_a", -0.75),
                     .inside_only = n.attr("exclude_outside", false),
                     .antialias = n.attr("antialias", false)});
  }
  for (double& place : places) place = nearest(n, place, axis);
  return look_up(x, axis, places);
}

Tensor resized(const Node& n) {
  Tensor x = n.input(0);
  if (!is_floating(x.dtype()) && n.attr("mode", "nearest") != "nearest") {
    fail("interpolating {} is not supported", to_string(x.dtype()));
  }
  const bool by_size = n.has_input(3) && n.input(3).size() > 0;
  const std::size_t scales = n.opset() < 11 ? 1 : 2;
  const auto targets =
      n.has("scales") ? n.reals("scales") : n.input(by_size ? 3 : scales).to_vector<double>();
  const Integers axes = n.attr("axes", axes_between(0, x.ndim()));
  if (targets.size() != axes.size()) {
    fail("{} axes cannot take {} scales or sizes", axes.size(), targets.size());
  }

  for (std::size_t i = 0; i < axes.size(); ++i) {
    Axis axis{.index = normalize_axis(axes[i], x.ndim())};
    axis.input = static_cast<double>(x.shape(axis.index));
    axis.scale = by_size ? targets[i] / axis.input : targets[i];
    // The product is rounded to float32 first, so that 10 elements scaled by 0.7F become 7.
    axis.output = by_size ? targets[i] : std::floor(static_cast<float>(axis.input * axis.scale));
    if (axis.output == axis.input && (by_size || axis.scale == 1)) continue;
    if (const bool valid = axis.scale > 0 && axis.output <= longest_axis; !valid) {
      fail("cannot resize a length of {} to {}", axis.input, axis.output);
    }
    x = resized_along(n, x, axis);
  }
  return x;
}

}  // namespace

Rules resize_rules() {
  return {
      {"Resize",
       {"axes mode=nearest|linear|cubic cubic_coeff_a extrapolation_value "
        "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "
        "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
        "align_corners|asymmetric|tf_half_pixel_for_nn "
        "antialias exclude_outside keep_aspect_ratio_policy=stretch",
        Needs::values},
       resized},
      {"Upsample", {"scales mode=nearest|linear|bilinear", Needs::values}, resized},
  };
}

}  // namespace plait::onnx
