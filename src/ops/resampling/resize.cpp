#include "ops/resampling/resize.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "ops/support.hpp"

namespace plait {
namespace {

double weight_at(double distance, const ResizeFilter& filter) {
  if (!filter.cubic) return std::max(1 - distance, 0.0);
  return distance <= 1 ? cubic_near(distance, filter.sharpness)
                       : cubic_far(std::min(distance, 2.0), filter.sharpness);
}

/// Up to this many taps are added one by one, so that they fuse. More would bloat the graph.
constexpr std::int64_t most_unrolled_taps = 64;

/// Two tables with a row for each tap and a column for each element of the result.
struct Taps {
  std::vector<double> sources;
  std::vector<double> weights;
};

Taps taps_of(const ResizedAxis& axis, const std::vector<double>& places,
             const ResizeFilter& filter) {
  const double density = filter.antialias ? std::min(axis.scale, 1.0) : 1.0;
  const double reach = std::ceil((filter.cubic ? 2 : 1) / density);
  if (const bool valid = reach >= 1 && reach <= longest_axis; !valid)
    fail("cannot antialias at a scale of {}", axis.scale);
  const std::int64_t count = 2 * std::llround(reach);
  require_few(count, "taps in a filter");
  const std::size_t size = table_size({count, std::ssize(places)});
  Taps taps{std::vector<double>(size), std::vector<double>(size)};
  for (std::size_t column = 0; column < places.size(); ++column) {
    const double place = places[column];
    double source = std::floor(place) - reach;
    double total = 0;
    for (std::size_t i = column; i < size; i += places.size()) {
      taps.sources[i] = ++source;
      const bool counts = !filter.inside_only || (source >= 0 && source < axis.input);
      taps.weights[i] = counts ? weight_at(std::abs(source - place) * density, filter) : 0;
      total += taps.weights[i];
    }
    for (std::size_t i = column; i < size; i += places.size()) taps.weights[i] /= total;
  }
  return taps;
}

/// Gathers `sources` along the axis, which is replaced by axes of the shape `table`.
Tensor gathered(const Tensor& x, const ResizedAxis& axis, std::span<const double> sources,
                const Shape& table) {
  std::vector<std::int64_t> indices;
  indices.reserve(sources.size());
  for (const double source : sources)
    indices.push_back(std::llround(std::max(0.0, std::min(source, axis.input - 1))));
  return take(x, tensor(indices, table, {.device = home_of(x)}), axis.index);
}

Tensor weighted(const Tensor& x, const ResizedAxis& axis, std::span<const double> sources,
                std::span<const double> weights, Shape table) {
  const Tensor found = gathered(x, axis, sources, table);
  table.resize(table.size() + x.ndim() - axis.index - 1, 1);
  return found * tensor(weights, table, {x.dtype(), home_of(x)});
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
  return gathered(x, axis, sources, {std::ssize(sources)});
}

Tensor filtered(const Tensor& x, const ResizedAxis& axis, const std::vector<double>& places,
                const ResizeFilter& filter) {
  if (places.empty()) return look_up(x, axis, places);
  const auto [sources, weights] = taps_of(axis, places, filter);
  const std::int64_t length = std::ssize(places);
  if (const std::int64_t count = std::ssize(sources) / length; count > most_unrolled_taps)
    return sum(weighted(x, axis, sources, weights, {count, length}), axis.index);
  Tensor y;
  for (std::size_t row = 0; row < sources.size(); row += length) {
    const Tensor term = weighted(x, axis, std::span(sources).subspan(row, length),
                                 std::span(weights).subspan(row, length), {length});
    y = y.defined() ? y + term : term;
  }
  return y;
}

}  // namespace plait
