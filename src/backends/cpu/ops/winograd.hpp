// 3 × 3 convolutions by Winograd's algorithm, which needs up to four times fewer multiplications.
// It cuts the result into square tiles. For each point of a transformed tile, the sum over the
// channels is then a matmul, with a row for each tile. With dilation, a tile's pixels are that far
// apart. In a volume, the planes that a window spans count as further channels.
#pragma once

#include <functional>
#include <optional>

#include "backends/cpu/launch.hpp"
#include "backends/cpu/simd/gemm.hpp"
#include "backends/cpu/simd/winograd.hpp"
#include "core/tensor/layout.hpp"
#include "ops/convolution/window.hpp"

namespace plait::cpu {

inline constexpr int filter_taps = 9;

/// A matrix for each point. Their rows lie side by side, so that a transform keeps to one place.
class PointMatrices {
 public:
  /// The floats in a cache line. A gap of one line keeps rows out of each other's cache sets.
  static constexpr std::int64_t line = 16;

  PointMatrices(int points, std::int64_t columns)
      : points_(points), width_(round_up(columns, line)) {}

  [[nodiscard]] std::int64_t width() const { return width_; }
  [[nodiscard]] std::int64_t row_step() const { return (points_ * width_) + line; }
  /// The addresses of one row in each of the matrices, which start at `first`.
  template <class Float>
  [[nodiscard]] std::array<Float*, simd::most_points> row(Float* first, std::int64_t i) const {
    std::array<Float*, simd::most_points> places;
    for (int point = 0; point < points_; ++point)
      places[point] = first + (i * row_step()) + (point * width_);
    return places;
  }

 private:
  int points_;
  std::int64_t width_;
};

class Tiling {
 public:
  /// Empty where direct convolution is faster. `shape` is the weight's shape.
  static std::optional<Tiling> choose(const Window& window, std::int64_t batch, const Shape& shape,
                                      bool weight_is_fixed, simd::Words words);

  [[nodiscard]] const simd::WinogradKernel& kernel() const { return kernel_; }
  [[nodiscard]] std::int64_t count() const { return batch_ * deep_.output * down_ * across_; }
  [[nodiscard]] std::int64_t planes() const { return deep_.size; }

  /// The pixels that a tile reads, which are `step` apart in the image. Padding is `outside`.
  [[nodiscard]] simd::Sources inputs(std::int64_t tile, const float* image, std::int64_t step,
                                     const float* outside, std::int64_t plane = 0) const {
    Corner corner = corner_of(tile);
    const std::int64_t z = deep_.position(corner.image % deep_.output, plane);
    corner = {(corner.image / deep_.output * deep_.input) + z, corner.top - vertical_.before,
              corner.left - horizontal_.before};
    if (z < 0 || z >= deep_.input) corner.top = vertical_.input;
    return square(corner, kernel_.side(), &WindowAxis::input, image, step, outside);
  }
  /// The same for the pixels that it writes.
  template <class Float>
  [[nodiscard]] std::array<Float*, simd::most_points> outputs(std::int64_t tile, Float* image,
                                                              std::int64_t step,
                                                              Float* outside) const {
    return square(corner_of(tile), kernel_.outputs, &WindowAxis::output, image, step, outside);
  }
  /// Calls `visit(place, pixel)` for each output of a tile that lies inside the result.
  template <class Visit>
  void for_each_output(std::int64_t tile, const Visit& visit) const {
    const int side = kernel_.outputs;
    const auto [image, top, left] = corner_of(tile);
    for (std::int64_t i = 0, y = top; i < side && y < vertical_.output;
         ++i, y += vertical_.dilation) {
      const std::int64_t line = ((image * vertical_.output) + y) * horizontal_.output;
      for (std::int64_t j = 0, x = left; j < side && x < horizontal_.output;
           ++j, x += horizontal_.dilation)
        visit(static_cast<int>((i * side) + j), line + x);
    }
  }
  /// Calls `visit(first, count)` for each run of neighbouring pixels that some tiles write.
  void for_each_run(std::int64_t first_tile, std::int64_t last_tile,
                    const std::function<void(std::int64_t, std::int64_t)>& visit) const;

 private:
  Tiling(const Window& window, std::int64_t batch, int outputs);

  /// Where a tile's first output is. Each plane of a volume counts as an image.
  struct Corner {
    std::int64_t image;
    std::int64_t top;
    std::int64_t left;
  };
  [[nodiscard]] Corner corner_of(std::int64_t tile) const {
    const auto start = [&](std::int64_t i, std::int64_t gap) {
      return gap == 1 ? i * kernel_.outputs : (i / gap * gap * kernel_.outputs) + (i % gap);
    };
    return {tile / across_ / down_, start(tile / across_ % down_, vertical_.dilation),
            start(tile % across_, horizontal_.dilation)};
  }

  template <class Float>
  std::array<Float*, simd::most_points> square(const Corner& corner, int side,
                                               std::int64_t WindowAxis::* size, Float* image,
                                               std::int64_t step, Float* outside) const {
    const std::int64_t height = vertical_.*size;
    const std::int64_t width = horizontal_.*size;
    const std::int64_t down = vertical_.dilation;
    const std::int64_t across = horizontal_.dilation;
    const auto [plane, top, left] = corner;
    const std::int64_t bottom = top + ((side - 1) * down);
    const std::int64_t right = left + ((side - 1) * across);
    const std::int64_t first = plane * height * width;
    std::array<Float*, simd::most_points> places;
    auto place = places.begin();
    if (top >= 0 && bottom < height && left >= 0 && right < width) {
      // Most tiles lie inside, and need no test for each pixel.
      for (std::int64_t i = top; i <= bottom; i += down) {
        for (int j = 0; j < side; ++j)
          *place++ = image + ((first + (i * width) + left + (j * across)) * step);
      }
      return places;
    }
    for (std::int64_t i = top; i <= bottom; i += down) {
      for (std::int64_t j = left; j <= right; j += across) {
        const bool is_inside = i >= 0 && i < height && j >= 0 && j < width;
        *place++ = is_inside ? image + ((first + (i * width) + j) * step) : outside;
      }
    }
    return places;
  }

  simd::WinogradKernel kernel_;
  WindowAxis deep_;
  WindowAxis vertical_;
  WindowAxis horizontal_;
  std::int64_t batch_;
  std::int64_t down_;
  std::int64_t across_;
};

void lower_winograd(const Call& call, const Tiling& tiling, simd::Words words, Lowering& lowering);
void lower_winograd_weight_gradient(const Call& call, const Tiling& tiling, Lowering& lowering);

}  // namespace plait::cpu
