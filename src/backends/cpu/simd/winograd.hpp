// The transforms of Winograd's F(m × m, 3 × 3), which gives m × m pixels of a 3 × 3 convolution
// from (m + 2)² multiplications:
//
//     result(filter(w) ⊙ image(x))
//
// Each transform works on many channels at once. It reads a square of pointers, each to contiguous
// channels, and writes another such square.
//
// The algorithm adds terms that later cancel, so each output carries rounding errors in proportion
// to the whole tile, and not to its own window. Two checks find the sums that this would make
// inaccurate, for the caller to compute directly: one compares pixels, the other sums and terms.
#pragma once

#include <array>

#include "backends/cpu/simd/finish.hpp"

namespace plait::cpu::simd {

inline constexpr int most_points = 36;

/// The pointers of a square, row by row.
using Sources = std::array<const float*, most_points>;
using Destinations = std::array<float*, most_points>;

/// A set of positions in a square, or of channels in a panel.
using Bits = std::uint64_t;

constexpr bool contains(Bits set, std::int64_t i) { return ((set >> i) & 1U) != 0; }

/// What a tile's pixels say about its outputs.
struct Survey {
  /// Outputs whose windows are all zeros.
  Bits blank = 0;
  /// Outputs whose terms may be far smaller than the tile's largest pixel.
  Bits swamped = 0;
};

/// The channels in which sums are far smaller than the products that they were made from.
struct Cancellation {
  /// These cannot be trusted. They include sums that are not finite.
  Bits severe = 0;
  /// These also occur by chance, but not in much of one row or column.
  Bits mild = 0;
};

struct WinogradKernel {
  using Transform = void (*)(const Sources&, const Destinations&, std::int64_t channels);

  /// The m of F(m × m, 3 × 3).
  int outputs;
  /// Copies a square of pixels.
  Transform copy;
  Transform image;
  Transform filter;
  /// Sums that are not among `wanted` count as zero. `residuals` replaces the residual of `finish`,
  /// if that has one. Returns the channels with a sum that is not finite, or that has lost too much
  /// precision to cancellation.
  Bits (*result)(const Sources&, const Destinations&, std::int64_t channels, Bits wanted,
                 const Finish& finish, const Sources& residuals);
  /// The transposes of the last two, which carry gradients back.
  Transform result_gradient;
  Cancellation (*filter_gradient)(const Sources&, const Destinations&, std::int64_t channels);

  /// A pixel counts as small if all its channels are below `share` of the tile's largest magnitude.
  Survey (*survey)(const Sources& pixels, std::int64_t channels, float share);
  /// A tile's sums for one filter, which is [3, 3, channels], by the definition of convolution.
  void (*direct)(const Sources& pixels, const float* filter, std::int64_t channels, float* sums);

  [[nodiscard]] int side() const { return outputs + 2; }
  [[nodiscard]] int points() const { return side() * side(); }
};

/// `outputs` is 2 or 4.
WinogradKernel winograd_kernel(int outputs);

}  // namespace plait::cpu::simd
