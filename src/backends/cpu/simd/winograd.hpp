// The transforms of Winograd's F(m × m, 3 × 3), which gives m × m pixels of a 3 × 3 convolution
// from (m + 2)² multiplications:
//
//     result(filter(w) ⊙ image(x))
//
// Each works on many channels at once. It takes a square of places, each of which is a pointer to
// adjacent channels, and fills another square.
#pragma once

#include <array>

#include "backends/cpu/simd/finish.hpp"

namespace plait::cpu::simd {

inline constexpr int most_points = 36;

/// Row by row, as many as the square has.
using Sources = std::array<const float*, most_points>;
using Destinations = std::array<float*, most_points>;

struct WinogradKernel {
  using Transform = void (*)(const Sources&, const Destinations&, std::int64_t channels);

  /// m
  int outputs;
  Transform image;
  Transform filter;
  /// `residuals` stands in for the residual of `finish`, if that has one.
  void (*result)(const Sources&, const Destinations&, std::int64_t channels, const Finish& finish,
                 const Sources& residuals);
  /// The transposes of the last two, which carry gradients back.
  Transform result_gradient;
  Transform filter_gradient;

  [[nodiscard]] int side() const { return outputs + 2; }
  [[nodiscard]] int points() const { return side() * side(); }
};

/// `outputs` is 2 or 4.
WinogradKernel winograd_kernel(int outputs);

}  // namespace plait::cpu::simd
