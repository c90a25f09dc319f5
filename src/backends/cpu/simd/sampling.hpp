// Bilinear sampling of images at arbitrary points.
#pragma once

#include <cstdint>

namespace plait::cpu::simd {

struct GridSample {
  struct Axis {
    /// For each point, from -1 to 1 within the image.
    const float* coordinates;
    std::int32_t size;
    std::int32_t step;
  };

  const float* image;
  Axis down;
  Axis across;
  std::int64_t channels;
  std::int64_t channel_step;
  bool aligns_corners;
  /// Whether points are moved inside the image. If not, pixels outside it count as zero.
  bool clamps;
  std::int64_t points;
  /// A row of points for each channel.
  float* result;
  std::int64_t result_step;
};

/// The offset of every pixel within a channel must fit in an int32.
void grid_sample(const GridSample& problem);

}  // namespace plait::cpu::simd
