// Resize and Upsample. Interpolation is separable, so each axis in turn becomes a weighted sum of a
// few look-ups, whose indices and weights are worked out here.
#include <cmath>
#include <map>

#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

struct Axis {
  int index = 0;
  double input = 0;
  double output = 0;
  /// It differs from output / input where the output's size was rounded.
  double scale = 1;
};

/// Where in the input the output's element `i` lies.
using Mapping = double (*)(double i, const Axis& axis);

double half_pixel(double i, const Axis& axis) { return ((i + 0.5) / axis.scale) - 0.5; }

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
      {"align_corners",
       [](double i, const Axis& a) {
         return a.output > 1 ? i * (a.input - 1) / (a.output - 1) : 0;
       }},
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

/// Keys's cubic kernel.
double cubic(double distance, double a) {
  const double d = std::min(distance, 2.0);
  return d <= 1 ? ((((a + 2) * d) - (a + 3)) * d * d) + 1 : a * (d - 1) * (d - 2) * (d - 2);
}

/// The elements of x at `sources` along the axis. Those beyond an edge repeat it.
Tensor look_up(const Tensor& x, const Axis& axis, const std::vector<double>& sources) {
  Integers indices;
  for (const double source : sources) {
    indices.push_back(std::llround(std::max(0.0, std::min(source, axis.input - 1))));
  }
  return take(x, tensor(indices), axis.index);
}

Tensor interpolated(const Node& n, const Tensor& x, const Axis& axis,
                    const std::vector<double>& places) {
  const bool is_cubic = n.attr("mode", "linear") == "cubic";
  const double sharpness = n.attr("cubic_coeff_a", -0.75);
  const bool inside_only = n.attr("exclude_outside", false);
  // Against aliasing, the kernel widens as much as the axis shrinks.
  const double density = n.attr("antialias", false) ? std::min(axis.scale, 1.0) : 1.0;
  const std::int64_t radius = std::llround(std::ceil((is_cubic ? 2 : 1) / density));

  struct Tap {
    std::vector<double> sources;
    std::vector<double> weights;
  };
  std::vector<Tap> taps(2 * radius);
  for (const double place : places) {
    double source = std::floor(place) - static_cast<double>(radius);
    double total = 0;
    for (Tap& tap : taps) {
      tap.sources.push_back(++source);
      const double distance = std::abs(source - place) * density;
      const double weight = is_cubic ? cubic(distance, sharpness) : std::max(1 - distance, 0.0);
      const bool counts = !inside_only || (source >= 0 && source < axis.input);
      total += tap.weights.emplace_back(counts ? weight : 0);
    }
    for (Tap& tap : taps) tap.weights.back() /= total;
  }

  Tensor y;
  for (const auto& [sources, weights] : taps) {
    const Tensor term =
        look_up(x, axis, sources) * along(axis.index, x.ndim(), astype(tensor(weights), x.dtype()));
    y = y.defined() ? y + term : term;
  }
  return y;
}

Tensor resized_along(const Node& n, const Tensor& x, const Axis& axis) {
  const Mapping mapping = mapping_of(n);
  std::vector<double> places(static_cast<std::size_t>(axis.output));
  for (std::size_t i = 0; i < places.size(); ++i) places[i] = mapping(static_cast<double>(i), axis);
  if (n.attr("mode", "nearest") != "nearest" && !places.empty()) {
    return interpolated(n, x, axis, places);
  }
  for (double& place : places) place = nearest(n, place, axis);
  return look_up(x, axis, places);
}

Tensor resized(const Node& n) {
  /// Far more than fits in memory, and small enough to count in integers.
  constexpr double longest_axis = 1 << 30;

  Tensor x = n.input(0);
  if (!is_floating(x.dtype()) && n.attr("mode", "nearest") != "nearest") {
    fail("interpolating {} is not supported", to_string(x.dtype()));
  }
  const bool by_size = n.has_input(3) && n.input(3).size() > 0;
  const std::size_t scales = n.opset() < 11 ? 1 : 2;
  const auto targets = n.input(by_size ? 3 : scales).to_vector<double>();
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
