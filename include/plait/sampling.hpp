// Ops that read images between their pixels. x is [batch, channels, sizes...].
#pragma once

#include <vector>

#include "plait/tensor.hpp"

namespace plait {

/// `linear` and `cubic` take any number of axes, and the last three are those for two or three.
enum class Interpolation : std::uint8_t {
  nearest,
  nearest_exact,
  area,
  linear,
  cubic,
  bilinear,
  trilinear,
  bicubic,
};

/// One of `size` and `scale_factor` is given, with one value for all spatial axes or one for each.
struct InterpolateOptions {
  Ints size{};
  std::vector<double> scale_factor{};
  Interpolation mode = Interpolation::nearest;
  /// Lines up the centres of the corner pixels, and not their outer edges.
  bool align_corners = false;
  /// Takes the scale from the rounded size of the result.
  bool recompute_scale_factor = false;
  /// Widens the filter where an axis shrinks, as Pillow does.
  bool antialias = false;
};
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

enum class GridSampling : std::uint8_t { bilinear, nearest, bicubic };
/// What lies outside of the image.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  GridSampling mode = GridSampling::bilinear;
  GridPadding padding_mode = GridPadding::zeros;
  bool align_corners = false;
};
/// Reads x at the points of `grid`, which is [batch, sizes of the result..., coordinates]. The
/// coordinates go from -1 to 1, and begin with that of the last axis: (x, y) or (x, y, z).
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});
/// The grid of the affine maps `theta`, [batch, 2, 3] or [batch, 3, 4], for a result of `size`.
Tensor affine_grid(const Tensor& theta, const Ints& size, bool align_corners = false);

/// The lists are read as those of ConvOptions.
struct DeformConvOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints dilation = 1;
  /// [batch, offset groups · kernel height · kernel width, output height, output width]: a factor
  /// for each sample.
  Tensor mask{};
};
/// A convolution whose taps are each moved by `offset`, as in torchvision. That has the shape of
/// the mask, with a (y, x) pair of channels for each of the mask's. The shapes give the groups.
Tensor deform_conv2d(const Tensor& x, const Tensor& offset, const Tensor& weight,
                     const Tensor& bias = {}, const DeformConvOptions& options = {});

}  // namespace plait
