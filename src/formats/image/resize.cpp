// Resizing as Pillow does it, because most image models were trained on its output. A separable
// filter, widened by the factor of any reduction, runs along one axis and then the other, in fixed
// point, with a rounding to whole samples after each pass.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "core/graph/node.hpp"
#include "formats/image/pixels.hpp"

namespace plait {
namespace {

/// What an int32 has left after an 8-bit sample, a sign, and the overshoot of negative lobes.
constexpr int weight_bits = 22;
constexpr std::int32_t unit_weight = 1 << weight_bits;

double triangle(double x) { return 1 - x; }

/// Keys' cubic with a = -1/2.
double cubic(double x) {
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

double sinc(double x) {
  const double angle = x * std::numbers::pi;
  return x == 0 ? 1 : std::sin(angle) / angle;
}
double lanczos(double x) { return sinc(x) * sinc(x / 3); }

struct Filter {
  Resampling resampling;
  /// The weight at a distance from 0 up to `radius`.
  double (*weight)(double);
  double radius;
};
constexpr auto filters = std::to_array<Filter>({
    {Resampling::bilinear, triangle, 1},
    {Resampling::bicubic, cubic, 2},
    {Resampling::lanczos, lanczos, 3},
});

/// The source samples and weights that make one output sample.
struct Taps {
  std::int64_t first = 0;
  std::vector<std::int32_t> weights;
};

std::vector<Taps> nearest_taps(double scale, std::int64_t from, std::int64_t to) {
  std::vector<Taps> taps(to);
  // The position is summed, not multiplied: Pillow's rounding errors decide the ties.
  double centre = scale / 2;
  for (Taps& tap : taps) {
    tap = {std::min(static_cast<std::int64_t>(centre), from - 1), {unit_weight}};
    centre += scale;
  }
  return taps;
}

std::vector<Taps> plan_taps(Resampling resampling, std::int64_t from, std::int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  if (resampling == Resampling::nearest) return nearest_taps(scale, from, to);
  const Filter& filter = *std::ranges::find(filters, resampling, &Filter::resampling);
  const double widening = std::max(scale, 1.0);
  const double reach = filter.radius * widening;

  std::vector<Taps> taps;
  std::vector<double> weights;
  for (std::int64_t index = 0; index < to; ++index) {
    const double centre = (static_cast<double>(index) + 0.5) * scale;
    const auto edge = [&](double position) {
      return std::clamp<std::int64_t>(static_cast<std::int64_t>(std::floor(position + 0.5)), 0,
                                      from);
    };
    Taps& tap = taps.emplace_back(Taps{edge(centre - reach), {}});
    weights.clear();
    for (std::int64_t source = tap.first; source < edge(centre + reach); ++source) {
      const double distance = std::abs(static_cast<double>(source) - centre + 0.5) * (1 / widening);
      weights.push_back(distance < filter.radius ? filter.weight(distance) : 0);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights) {
      tap.weights.push_back(static_cast<std::int32_t>(std::lround(weight / total * unit_weight)));
    }
  }
  return taps;
}

template <class Sample>
using Sum = std::conditional_t<sizeof(Sample) == 1, std::int32_t, std::int64_t>;

template <class Sample>
Sample round_sample(Sum<Sample> sum) {
  return static_cast<Sample>(std::clamp<Sum<Sample>>((sum + unit_weight / 2) >> weight_bits, 0,
                                                     std::numeric_limits<Sample>::max()));
}

template <class Sample>
Tensor resize_width(const Tensor& image, std::int64_t width, Resampling resampling) {
  if (width == image.shape(1)) return image;
  const std::int64_t channels = image.shape(2);
  Tensor resized = allocate_image({image.shape(0), width}, channels, image.dtype());
  const std::vector<Taps> taps = plan_taps(resampling, image.shape(1), width);
  auto* result = mutable_data<Sample>(resized);
  for (std::int64_t y = 0; y < image.shape(0); ++y) {
    const Sample* row = pixels_of<Sample>(image) + y * image.shape(1) * channels;
    for (const auto& [first, weights] : taps) {
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        std::int64_t source = first * channels + channel;
        Sum<Sample> sum = 0;
        for (const Sum<Sample> weight : weights) {
          sum += weight * row[source];
          source += channels;
        }
        *result++ = round_sample<Sample>(sum);
      }
    }
  }
  return resized;
}

/// Adds up whole rows, which the compiler vectorises.
template <class Sample>
Tensor resize_height(const Tensor& image, std::int64_t height, Resampling resampling) {
  if (height == image.shape(0)) return image;
  Tensor resized = allocate_image({height, image.shape(1)}, image.shape(2), image.dtype());
  auto* result = mutable_data<Sample>(resized);
  std::vector<Sum<Sample>> sums(image.shape(1) * image.shape(2));
  for (const auto& [first, weights] : plan_taps(resampling, image.shape(0), height)) {
    std::ranges::fill(sums, 0);
    const Sample* sample = pixels_of<Sample>(image) + first * std::ssize(sums);
    for (const Sum<Sample> weight : weights) {
      for (Sum<Sample>& sum : sums) sum += weight * *sample++;
    }
    result = std::ranges::transform(sums, result, round_sample<Sample>).out;
  }
  return resized;
}

}  // namespace

Tensor resize_image(const Tensor& image, const Ints& size, const ResizeImageOptions& options) {
  const Tensor source = as_image("resize_image", image);
  ImageSize target = parse_size("resize_image", size);
  if (size.values().size() == 1) target = covering_size(source, target);
  // The order of the passes shows in the rounding, so it is Pillow's: the width goes first, unless
  // the image loses over twice as many rows as columns.
  const std::int64_t rows_lost = source.shape(0) - target.height;
  const std::int64_t columns_lost = source.shape(1) - target.width;
  const Tensor resized = with_sample_type(source, [&]<class Sample>(Sample) {
    Tensor x = source;
    if (rows_lost > 0 && rows_lost > 2 * columns_lost)
      x = resize_height<Sample>(x, target.height, options.resampling);
    x = resize_width<Sample>(x, target.width, options.resampling);
    return resize_height<Sample>(x, target.height, options.resampling);
  });
  return image.ndim() == 2 ? resized.reshape(Shape{target.height, target.width}) : resized;
}

}  // namespace plait
