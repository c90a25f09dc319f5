// Resizing is separable, so each axis in turn becomes a weighted sum of a few look-ups, whose
// indices and weights are worked out on the host.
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
  /// It differs from output / input where the output's size was rounded.
  double scale = 1;
};

/// Where in the input the output's element `i` lies.
using Mapping = double (*)(double i, const ResizedAxis& axis);

double half_pixel(double i, const ResizedAxis& axis);
double corners_aligned(double i, const ResizedAxis& axis);
std::vector<double> places_of(const ResizedAxis& axis, Mapping mapping);

/// The elements of x at the whole numbers `sources` along the axis. Those beyond an edge repeat it.
Tensor look_up(const Tensor& x, const ResizedAxis& axis, const std::vector<double>& sources);

struct ResizeFilter {
  bool cubic = false;
  /// The parameter of the cubic kernel.
  double sharpness = -0.75;
  /// What lies beyond an edge gets no weight.
  bool inside_only = false;
  /// The kernel widens as much as the axis shrinks.
  bool antialias = false;
};
/// x at `places` along the axis.
Tensor filtered(const Tensor& x, const ResizedAxis& axis, const std::vector<double>& places,
                const ResizeFilter& filter);

/// Keys's cubic kernel at a distance of up to 1, and from 1 to 2. For a number or a tensor.
template <class Distance>
Distance cubic_near(const Distance& d, double sharpness) {
  return ((((sharpness + 2) * d) - (sharpness + 3)) * d * d) + 1;
}
template <class Distance>
Distance cubic_far(const Distance& d, double sharpness) {
  return sharpness * (d - 1) * (d - 2) * (d - 2);
}

}  // namespace plait
