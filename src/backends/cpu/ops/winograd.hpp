// 3 × 3 convolutions by Winograd's algorithm, which needs up to four times fewer multiplications.
// It cuts the result into square tiles. For each point of a transformed tile, the sum over the
// channels is then a matmul, with a row for each tile.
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
  [[nodiscard]] std::int64_t count() const { return batch_ * down_ * across_; }

  /// The pixels that a tile reads, which are `step` apart in the image. Padding is `outside`.
  [[nodiscard]] simd::Sources inputs(std::int64_t tile, const float* image, std::int64_t step,
                                     const float* outside) const {
    return square(tile, kernel_.side(), &WindowAxis::input, true, image, step, outside);
  }
  /// The same for the pixels that it writes.
  template <class Float>
  [[nodiscard]] std::array<Float*, simd::most_points> outputs(std::int64_t tile, Float* image,
                                                              std::int64_t step,
                                                              Float* outside) const {
    return square(tile, kernel_.outputs, &WindowAxis::output, false, image, step, outside);
  }
  /// Calls `visit(place, pixel)` for each output of a tile that lies inside the result.
  template <class Visit>
  void for_each_output(std::int64_t tile, const Visit& visit) const {
    const int side = kernel_.outputs;
    const auto [image, top, left] = corner_of(tile);
    const std::int64_t first = (((image * vertical_.output) + top) * horizontal_.output) + left;
    for (int i = 0; i < side && top + i < vertical_.output; ++i) {
      for (int j = 0; j < side && left + j < horizontal_.output; ++j)
        visit((i * side) + j, first + (i * horizontal_.output) + j);
    }
  }
  /// Calls `visit(first, count)` for each run of neighbouring pixels that some tiles write.
  void for_each_run(std::int64_t first_tile, std::int64_t last_tile,
                    const std::function<void(std::int64_t, std::int64_t)>& visit) const;

 private:
  Tiling(const Window& window, std::int64_t batch, int outputs);

  /// Where a tile's first output is.
  struct Corner {
    std::int64_t image;
    std::int64_t top;
    std::int64_t left;
  };
  [[nodiscard]] Corner corner_of(std::int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * kernel_.outputs,
            tile % across_ * kernel_.outputs};
  }

  template <class Float>
  std::array<Float*, simd::most_points> square(std::int64_t tile, int side,
                                               std::int64_t WindowAxis::* size, bool is_padded,
                                               Float* image, std::int64_t step,
                                               Float* outside) const {
    const std::int64_t height = vertical_.*size;
    const std::int64_t width = horizontal_.*size;
    const Corner corner = corner_of(tile);
    const std::int64_t top = corner.top - (is_padded ? vertical_.before : 0);
    const std::int64_t left = corner.left - (is_padded ? horizontal_.before : 0);
    image += corner.image * height * width * step;
    std::array<Float*, simd::most_points> places;
    auto place = places.begin();
    if (top >= 0 && top + side <= height && left >= 0 && left + side <= width) {
      // Most tiles lie inside, and need no test for each pixel.
      for (std::int64_t i = top; i < top + side; ++i) {
        for (int j = 0; j < side; ++j) *place++ = image + (((i * width) + left + j) * step);
      }
      return places;
    }
    for (std::int64_t i = top; i < top + side; ++i) {
      for (std::int64_t j = left; j < left + side; ++j) {
        const bool is_inside = i >= 0 && i < height && j >= 0 && j < width;
        *place++ = is_inside ? image + (((i * width) + j) * step) : outside;
      }
    }
    return places;
  }

  simd::WinogradKernel kernel_;
  WindowAxis vertical_;
  WindowAxis horizontal_;
  std::int64_t batch_;
  std::int64_t down_;
  std::int64_t across_;
};

void lower_winograd(const Call& call, const Tiling& tiling, simd::Words words, Lowering& lowering);
void lower_winograd_weight_gradient(const Call& call, const Tiling& tiling, Lowering& lowering);

}  // namespace plait::cpu
