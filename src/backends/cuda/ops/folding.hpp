// Tensor cores want dozens of channels, and an RGB image has three. With the channels last, several
// neighbouring pixels can be read as one pixel with more channels, and several neighbouring outputs
// as one output with more filters. Neither image has to move for that. Only the filters are
// rearranged, with a shifted copy for each of the outputs that are folded together.
#pragma once

#include "backends/cuda/libraries/cudnn.hpp"
#include "backends/gpu/program.hpp"
#include "runtime/plan.hpp"

namespace plait::cuda {

struct Folding {
  /// `plain` is the problem as the graph states it. It may need no folding.
  explicit Folding(const Convolution& plain);

  /// Copies the weight into the padded filters.
  [[nodiscard]] gpu::BoundedKernel spread(const Operand& weight, const Operand& padded) const;
  /// The adjoint of spread(). The weight has its channels last.
  [[nodiscard]] gpu::BoundedKernel collect(const Operand& padded, const Operand& weight) const;

  /// The problem that the libraries are given.
  Convolution problem;
  /// The number of outputs that are folded into one.
  std::int64_t copies = 1;
  /// The original stride between the windows of two neighbouring outputs.
  std::int64_t stride;
  /// The shape of the padded input, and where the input lies in it.
  Shape image;
  Shape before;
  /// The shape of the padded filters: [copies, filters, taps..., channels], row-major.
  Shape filters;
  /// Whether the padded filters differ from the weight with its channels last.
  bool changes_filters;
};

}  // namespace plait::cuda
