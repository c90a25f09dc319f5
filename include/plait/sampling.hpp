// Ops that interpolate between the pixels of images. x is [batch, channels, sizes...].
#pragma once

#include <vector>

#include "plait/tensor.hpp"

namespace plait {

/// `linear` and `cubic` take any number of spatial axes. `bilinear` and `bicubic` take two, and
/// `trilinear` three.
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

/// Give either `size` or `scale_factor`, with one value for all spatial axes or one for each.
struct InterpolateOptions {
  Ints size{};
  std::vector<double> scale_factor{};
  Interpolation mode = Interpolation::nearest;
  /// Aligns the centres of the corner pixels, rather than their outer edges.
  bool align_corners = false;
  /// Computes the scale from the rounded size of the result.
  bool recompute_scale_factor = false;
  /// Widens the filter where an axis shrinks, as Pillow does.
  bool antialias = false;
};
/// Resizes the spatial axes of x.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

enum class GridSampling : std::uint8_t { bilinear, nearest, bicubic };
/// What grid_sample() reads outside of the image.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  GridSampling mode = GridSampling::bilinear;
  GridPadding padding_mode = GridPadding::zeros;
  bool align_corners = false;
};
/// Samples x at the points of `grid`, which is [batch, output sizes..., coordinates]. The
/// coordinates go from -1 to 1, and start with the last axis: (x, y) or (x, y, z).
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});
/// The sampling grid of the affine maps `theta`, [batch, 2, 3] or [batch, 3, 4], for an output of
/// `size`.
Tensor affine_grid(const Tensor& theta, const Ints& size, bool align_corners = false);

/// The lists have the same form as in ConvOptions.
struct DeformConvOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints dilation = 1;
  /// A factor for each sampled point: [batch, offset groups · kernel height · kernel width, output
  /// height, output width].
  Tensor mask{};
};
/// Deformable convolution, as in torchvision: `offset` moves each tap of the kernel. `offset` has
/// the shape of the mask, but with a (y, x) pair of channels for each of the mask's channels. The
/// numbers of groups are inferred from the shapes.
Tensor deform_conv2d(const Tensor& x, const Tensor& offset, const Tensor& weight,
                     const Tensor& bias = {}, const DeformConvOptions& options = {});

}  // namespace plait
