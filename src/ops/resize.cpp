#include "ops/resize.hpp"

#include <algorithm>
#include <cmath>

#include "ops/support.hpp"

namespace plait {
namespace {

double weight_at(double distance, const ResizeFilter& filter) {
  if (!filter.cubic) return std::max(1 - distance, 0.0);
  return distance <= 1 ? cubic_near(distance, filter.sharpness)
                       : cubic_far(std::min(distance, 2.0), filter.sharpness);
}

/// One look-up, for each element of the result.
struct Tap {
  std::vector<double> sources;
  std::vector<double> weights;
};

std::vector<Tap> taps_of(const ResizedAxis& axis, const std::vector<double>& places,
                         const ResizeFilter& filter) {
  const double density = filter.antialias ? std::min(axis.scale, 1.0) : 1.0;
  const double reach = std::ceil((filter.cubic ? 2 : 1) / density);
  if (const bool valid = reach >= 1 && reach <= longest_axis; !valid)
    fail("cannot antialias at a scale of {}", axis.scale);
  const std::int64_t radius = std::llround(reach);
  require_few(2 * radius, "taps in a filter");
  table_size({2 * radius, std::ssize(places)});
  std::vector<Tap> taps(2 * radius);
  for (const double place : places) {
    double source = std::floor(place) - static_cast<double>(radius);
    double total = 0;
    for (Tap& tap : taps) {
      tap.sources.push_back(++source);
      const bool counts = !filter.inside_only || (source >= 0 && source < axis.input);
      total += tap.weights.emplace_back(
          counts ? weight_at(std::abs(source - place) * density, filter) : 0);
    }
    for (Tap& tap : taps) tap.weights.back() /= total;
  }
  return taps;
}

}  // namespace

double half_pixel(double i, const ResizedAxis& axis) { return ((i + 0.5) / axis.scale) - 0.5; }

double corners_aligned(double i, const ResizedAxis& axis) {
  return axis.output > 1 ? i * (axis.input - 1) / (axis.output - 1) : 0;
}

std::vector<double> places_of(const ResizedAxis& axis, Mapping mapping) {
  if (const bool valid = axis.output >= 0 && axis.output <= longest_axis; !valid)
    fail("cannot resize a length of {} to {}", axis.input, axis.output);
  std::vector<double> places(static_cast<std::size_t>(axis.output));
  for (std::size_t i = 0; i < places.size(); ++i) places[i] = mapping(static_cast<double>(i), axis);
  return places;
}

Tensor look_up(const Tensor& x, const ResizedAxis& axis, const std::vector<double>& sources) {
  std::vector<std::int64_t> indices;
  indices.reserve(sources.size());
  for (const double source : sources)
    indices.push_back(std::llround(std::max(0.0, std::min(source, axis.input - 1))));
  return take(x, tensor(indices, {std::ssize(indices)}, {.device = home_of(x)}), axis.index);
}

Tensor filtered(const Tensor& x, const ResizedAxis& axis, const std::vector<double>& places,
                const ResizeFilter& filter) {
  if (places.empty()) return look_up(x, axis, places);
  Shape along(x.ndim() - axis.index, 1);
  along.front() = std::ssize(places);
  Tensor y;
  for (const auto& [sources, weights] : taps_of(axis, places, filter)) {
    const Tensor term = look_up(x, axis, sources) * tensor(weights, along, {x.dtype(), home_of(x)});
    y = y.defined() ? y + term : term;
  }
  return y;
}

}  // namespace plait
