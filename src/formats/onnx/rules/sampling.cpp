// Ops that sample images at coordinates from another input: on a grid, or in regions of interest. A
// region is cut into bins. The host lists the pixels of each bin, since their number depends on the
// region's size, and the device gathers and combines them.
#include "plait/sampling.hpp"

#include <bit>
#include <cmath>
#include <map>

#include "formats/onnx/rules/families.hpp"

namespace plait::onnx {
namespace {

Tensor sampled_on_grid(const Node& n) {
  static const std::map<std::string_view, GridPadding> paddings{
      {"zeros", GridPadding::zeros},
      {"border", GridPadding::border},
      {"reflection", GridPadding::reflection}};
  GridSampleOptions options{.padding_mode = paddings.at(n.attr("padding_mode", "zeros")),
                            .align_corners = n.attr("align_corners", false)};
  if (n.attr("mode", "") == "nearest") options.mode = GridSampling::nearest;
  if (n.attr("mode", "").ends_with("cubic")) options.mode = GridSampling::bicubic;
  return astype(grid_sample(as_wide_real(n.input(0)), n.input(1), options), n.input(0).dtype());
}

/// How many elements are gathered at once: enough to hide a launch's cost, few enough to stay in
/// cache.
constexpr std::int64_t elements_in_a_batch = 1 << 20;
/// The limit along one side of a bin. A region that needs more is far larger than any image.
constexpr int most_samples = 1 << 14;
/// The limit on `sampling_ratio`, since the work grows with its square. Models use 1 to 4.
constexpr int highest_ratio = 64;

/// A row or a column of pixels, and its weight in a bin.
struct Tap {
  std::int64_t source = 0;
  double weight = 0;
};
/// Never empty: a bin that reads nothing has one tap of weight zero.
using Taps = std::vector<Tap>;

/// A bin holds the pixels where its rows and columns cross.
struct Bin {
  std::int64_t image = 0;
  Taps rows;
  Taps columns;
};

/// The weighted pixels of these bins as [bins, size, channels]. `pixels` is the channels-last
/// input. A bin with fewer than `size` pixels is padded with values that leave its sum, or its
/// maximum, unchanged.
Tensor weighted_pixels(const Tensor& pixels, std::span<const Bin* const> bins, std::int64_t size,
                       bool sums) {
  const std::int64_t height = pixels.shape(1);
  const std::int64_t width = pixels.shape(2);
  Integers sources;
  Reals weights;
  for (const Bin* bin : bins) {
    const std::size_t end = sources.size() + size;
    for (const Tap& row : bin->rows) {
      for (const Tap& column : bin->columns) {
        sources.push_back((((bin->image * height) + row.source) * width) + column.source);
        weights.push_back(row.weight * column.weight);
      }
    }
    sources.resize(end, sources.back());
    weights.resize(end, sums ? 0 : weights.back());
  }
  return take(flatten(pixels, 0, 2), tensor(sources, {std::ssize(bins), size})) *
         tensor(weights, {std::ssize(bins), size, 1}, {.dtype = pixels.dtype()});
}

/// The sum or the maximum of each bin, as [bins, channels].
Tensor pool_bins(const Tensor& x, const std::vector<Bin>& bins, bool sums) {
  // Bins of similar size are batched together, so that one large region does not slow all others.
  std::map<std::int64_t, std::vector<const Bin*>> by_size;
  for (const Bin& bin : bins)
    by_size[std::bit_ceil(bin.rows.size() * bin.columns.size())].push_back(&bin);

  const Tensor pixels = widened(x).permute({0, 2, 3, 1}).contiguous();
  Tensors results{zeros({0, x.shape(1)}, {.dtype = pixels.dtype()})};
  Integers positions(bins.size());
  std::int64_t done = 0;
  for (const auto& [size, group] : by_size) {
    const std::size_t step =
        ceil_div(elements_in_a_batch, size * std::max<std::int64_t>(x.shape(1), 1));
    for (std::size_t first = 0; first < group.size(); first += step) {
      const auto batch = std::span(group).subspan(first, std::min(step, group.size() - first));
      const Tensor terms = weighted_pixels(pixels, batch, size, sums);
      results.push_back(sums ? sum(terms, 1) : max(terms, 1));
    }
    for (const Bin* bin : group) positions[bin - bins.data()] = done++;
  }
  return astype(take(concat(results), tensor(positions)), x.dtype());
}

/// One axis of a region, in the pixels of the input.
struct Extent {
  float start = 0;
  float end = 0;
  /// The region's number of bins and the image's number of pixels, along this axis.
  std::int64_t bins = 0;
  std::int64_t size = 0;
};

/// `boxes` has a row of (x1, y1, x2, y2) for each of `images`. `taps_of` cuts an Extent into bins.
Tensor pool_regions(const Node& n, const Tensor& boxes, const Tensor& images, const Integers& grid,
                    bool sums, std::vector<Taps> (*taps_of)(const Node&, const Extent&)) {
  const Tensor& x = n.input(0);
  if (x.ndim() != 4 || size_between(x, 2, 4) == 0) {
    fail("the input must be [batch, channels, height, width], not {}", to_string(x.shape()));
  }
  if (boxes.shape() != Shape{images.size(), 4}) {
    fail("the regions {} must be {} boxes", to_string(n.input(1).shape()), images.size());
  }
  if (grid.size() != 2 || std::ranges::min(grid) < 1 || std::ranges::max(grid) > most_samples) {
    fail("a region cannot have {} bins", to_string(grid));
  }
  checked_count("the number of bins in a region", grid[0] * grid[1]);
  const auto corners = (widened(boxes) * n.attr("spatial_scale", 1.0F)).to_vector<float>();
  if (!std::ranges::all_of(corners, [](float coordinate) { return std::isfinite(coordinate); })) {
    fail("the corners of the regions must be finite");
  }

  std::vector<Bin> bins;
  const float* box = corners.data();
  for (const std::int64_t image : images.to_vector<std::int64_t>()) {
    if (image < 0 || image >= x.shape(0)) fail("a batch of {} has no image {}", x.shape(0), image);
    const std::vector<Taps> across = taps_of(n, {box[0], box[2], grid[1], x.shape(3)});
    for (const Taps& rows : taps_of(n, {box[1], box[3], grid[0], x.shape(2)})) {
      for (const Taps& columns : across) bins.push_back({image, rows, columns});
    }
    box += 4;
  }
  return reshape(pool_bins(x, bins, sums), {images.size(), grid[0], grid[1], x.shape(1)})
      .permute({0, 3, 1, 2});
}

/// The taps of the mean of `count` samples. Taps of the same pixel are merged.
Taps averaged(const Taps& taps, int count) {
  std::map<std::int64_t, double> weights;
  for (const auto& [source, weight] : taps) weights[source] += weight / count;
  Taps merged;
  for (const auto& [source, weight] : weights) merged.push_back({source, weight});
  return merged;
}

/// RoiAlign interpolates evenly spaced samples. Up to one pixel beyond an edge they take the edge's
/// value, and further out they are zero.
std::vector<Taps> interpolating_taps(const Node& n, const Extent& extent) {
  const bool centred =
      n.attr("coordinate_transformation_mode", n.opset() < 16 ? "" : "half_pixel") == "half_pixel";
  const float start = extent.start - (centred ? 0.5F : 0);
  const float length = extent.end - (centred ? 0.5F : 0) - start;
  const float pitch = (centred ? length : std::max(length, 1.0F)) / static_cast<float>(extent.bins);
  const int ratio = n.attr("sampling_ratio", 0);
  const float wanted = ratio > 0 ? static_cast<float>(ratio) : std::ceil(std::max(pitch, 0.0F));
  if (wanted > most_samples || ratio > highest_ratio)
    fail("{} samples across one bin are too many", wanted);
  const int count = static_cast<int>(wanted);
  const bool averages = n.attr("mode", "avg") == "avg";

  const auto last = static_cast<float>(extent.size - 1);
  std::vector<Taps> bins(extent.bins);
  for (int bin = 0; bin < extent.bins; ++bin) {
    Taps& taps = bins[bin];
    for (int i = 0; i < count; ++i) {
      const float coordinate = start + (bin * pitch) + ((i + 0.5F) * pitch / wanted);
      if (const bool near = coordinate >= -1 && coordinate <= last + 1; !near) continue;
      const float inside = std::clamp(coordinate, 0.0F, last);
      const auto low = static_cast<std::int64_t>(inside);
      const double part = inside - std::floor(inside);
      taps.insert(taps.end(), {{low, 1 - part}, {std::min(low + 1, extent.size - 1), part}});
    }
    const bool misses_some = std::ssize(taps) < 2 * count;
    if (averages) taps = averaged(taps, count);
    if (taps.empty() || (misses_some && !averages)) taps.emplace_back();
  }
  return bins;
}

/// In "max" mode, the maximum is taken over the weighted corners of all samples, not over the
/// samples.
Tensor roi_align(const Node& n) {
  return pool_regions(n, n.input(1), n.input(2),
                      {n.attr("output_height", 1), n.attr("output_width", 1)},
                      n.attr("mode", "avg") == "avg", interpolating_taps);
}

/// MaxRoiPool rounds a region to whole pixels, and gives each bin every pixel that it touches.
std::vector<Taps> covering_taps(const Node& /*node*/, const Extent& extent) {
  const float start = std::round(extent.start);
  const float pitch =
      std::max(std::round(extent.end) - start + 1, 1.0F) / static_cast<float>(extent.bins);
  const auto pixel = [&](float offset) {
    return std::llround(std::fmin(std::fmax(start + offset, 0), extent.size));
  };
  std::vector<Taps> bins(extent.bins);
  for (int bin = 0; bin < extent.bins; ++bin) {
    const std::int64_t stop = pixel(std::ceil((bin + 1) * pitch));
    for (std::int64_t i = pixel(std::floor(bin * pitch)); i < stop; ++i)
      bins[bin].push_back({i, 1});
    if (bins[bin].empty()) bins[bin].emplace_back();
  }
  return bins;
}

Tensor max_roi_pool(const Node& n) {
  const Tensor& regions = n.input(1);
  if (regions.ndim() != 2 || regions.shape(1) != 5) {
    fail("the regions {} must be rows of an image and a box", to_string(regions.shape()));
  }
  return pool_regions(n, narrow(regions, 1, 1, 5), narrow(regions, 1, 0, 1),
                      n.integers("pooled_shape"), false, covering_taps);
}

}  // namespace

Rules sampling_rules() {
  return {
      {"GridSample",
       {"mode=linear|bilinear|nearest|cubic|bicubic padding_mode=zeros|border|reflection "
        "align_corners",
        Needs::shapes},
       sampled_on_grid},
      {"AffineGrid",
       {"align_corners", Needs::values},
       [](const Node& n) {
         return affine_grid(n.input(0), n.input(1), n.attr("align_corners", false));
       }},
      {"RoiAlign",
       with_settings("mode=avg|max output_height output_width sampling_ratio spatial_scale "
                     "coordinate_transformation_mode=half_pixel|output_half_pixel",
                     Needs::elements),
       roi_align},
      {"MaxRoiPool", with_settings("pooled_shape spatial_scale", Needs::elements), max_roi_pool},
  };
}

}  // namespace plait::onnx
