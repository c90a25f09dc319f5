// The transforms of Winograd's F(m × m, 3 × 3), which gives m × m pixels of a 3 × 3 convolution
// from (m + 2)² multiplications:
//
//     result(filter(w) ⊙ image(x))
//
// Each works on many channels at once. It takes a square of places, each of which is a pointer to
// adjacent channels, and fills another square.
//
// The algorithm adds terms that later cancel, so each output carries rounding errors in proportion
// to the whole tile, and not to its own window. Two checks find the sums that this would spoil, for
// the caller to compute directly: one compares the pixels, and one the sums with their products.
#pragma once

#include <array>

#include "backends/cpu/simd/finish.hpp"

namespace plait::cpu::simd {

inline constexpr int most_points = 36;

/// Row by row, as many as the square has.
using Sources = std::array<const float*, most_points>;
using Destinations = std::array<float*, most_points>;

/// A set of places in a square, or of channels in a panel.
using Bits = std::uint64_t;

constexpr bool contains(Bits set, std::int64_t i) { return ((set >> i) & 1U) != 0; }

/// What a tile's pixels say about its outputs.
struct Survey {
  /// Their windows are all zeros.
  Bits blank = 0;
  /// Their terms may be far smaller than the tile's largest pixel.
  Bits swamped = 0;
};

/// The channels in which sums are far smaller than the products that they were made from.
struct Cancellation {
  /// They cannot be trusted. It includes those that are not finite.
  Bits severe = 0;
  /// This happens by chance too, but not to many of a row or a column.
  Bits mild = 0;
};

struct WinogradKernel {
  using Transform = void (*)(const Sources&, const Destinations&, std::int64_t channels);

  /// m
  int outputs;
  Transform image;
  Transform filter;
  /// Sums that are not among `wanted` count as zero. `residuals` stands in for the residual of
  /// `finish`, if that has one. Returns the channels with a sum that is not finite, or that has
  /// lost too many digits to cancellation.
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
