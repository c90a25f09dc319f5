// What grid_sample() shares with deform_conv2d() and with back ends.
#pragma once

#include "core/graph/op.hpp"
#include "plait/sampling.hpp"

namespace plait {

/// (x, grid; mode, padding_mode, align_corners)
extern const Op grid_sample_op;

/// Samples x, which is [batch, channels, sizes...], giving [batch, channels, points]. `places`
/// holds the points' coordinates in pixels, as [batch, 1, points] for each spatial axis.
Tensor sample_at(const Tensor& x, const Tensors& places, const GridSampleOptions& options = {});

/// deform_conv2d() in any number of spatial axes.
Tensor deform_conv(const Tensor& x, const Tensor& offset, const Tensor& weight, const Tensor& bias,
                   const DeformConvOptions& options);

}  // namespace plait
