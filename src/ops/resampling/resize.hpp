// Resizing is separable: each axis in turn becomes a weighted sum of a few gathers, whose indices
// and weights are computed on the host.
#pragma once

#include <vector>

#include "plait/tensor.hpp"

namespace plait {

/// Far more than fits in memory, and small enough to count in integers.
inline constexpr double longest_axis = 1 << 30;

struct ResizedAxis {
  int index = 0;
  double input = 0;
  double output = 0;
  /// Differs from output / input if the output size was rounded.
  double scale = 1;
};

/// Maps element `i` of the output to a coordinate in the input.
using Mapping = double (*)(double i, const ResizedAxis& axis);

double half_pixel(double i, const ResizedAxis& axis);
double corners_aligned(double i, const ResizedAxis& axis);
std::vector<double> places_of(const ResizedAxis& axis, Mapping mapping);

/// The elements of x at the whole-number coordinates `sources`. Coordinates are clamped to the
/// edges.
Tensor look_up(const Tensor& x, const ResizedAxis& axis, const std::vector<double>& sources);

struct ResizeFilter {
  bool cubic = false;
  /// The parameter of the cubic kernel.
  double sharpness = -0.75;
  /// Taps outside the input get no weight.
  bool inside_only = false;
  /// Widens the kernel by the factor that the axis shrinks by.
  bool antialias = false;
};
/// Interpolates x at the coordinates `places` along the axis.
Tensor filtered(const Tensor& x, const ResizedAxis& axis, const std::vector<double>& places,
                const ResizeFilter& filter);

/// Keys's cubic kernel for distances up to 1 (near) and from 1 to 2 (far), of a number or a tensor.
template <class Distance>
Distance cubic_near(const Distance& d, double sharpness) {
  return ((((sharpness + 2) * d) - (sharpness + 3)) * d * d) + 1;
}
template <class Distance>
Distance cubic_far(const Distance& d, double sharpness) {
  return sharpness * (d - 1) * (d - 2) * (d - 2);
}

}  // namespace plait
