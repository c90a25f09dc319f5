// Tensor cores want dozens of channels, and an RGB image has three. With the channels last, several
// neighbouring pixels can be read as one pixel with more channels, and several neighbouring outputs
// as one output with more filters. Neither image has to move for that. Only the filters are
// rearranged, with a shifted copy for each of the outputs that are folded together.
#pragma once

#include "backends/cuda/libraries/cudnn.hpp"
#include "backends/gpu/program.hpp"
#include "runtime/plan.hpp"

namespace plait::cuda {

class Folding {
 public:
  /// `plain` is the problem as the graph states it. It may need no folding.
  explicit Folding(const Convolution& plain);

  /// The problem that the libraries are given.
  [[nodiscard]] const Convolution& problem() const { return problem_; }
  /// The number of outputs that are folded into one.
  [[nodiscard]] std::int64_t copies() const { return copies_; }

  /// The original stride between the windows of two neighbouring outputs.
  [[nodiscard]] std::int64_t stride() const { return stride_; }
  /// The shape of the padded input, and where the input lies in it.
  [[nodiscard]] const Shape& image() const { return image_; }
  [[nodiscard]] const Shape& before() const { return before_; }

  /// The shape of the padded filters: [copies, filters, taps..., channels], row-major.
  [[nodiscard]] const Shape& filters() const { return filters_; }
  /// Whether the padded filters differ from the weight with its channels last.
  [[nodiscard]] bool changes_filters() const { return changes_filters_; }
  [[nodiscard]] gpu::BoundedKernel spread(const Operand& weight, const Operand& filters) const;
  /// The adjoint of spread(). The weight has its channels last.
  [[nodiscard]] gpu::BoundedKernel collect(const Operand& filters, const Operand& weight) const;

 private:
  Convolution problem_;
  std::int64_t copies_ = 1;
  std::int64_t stride_;
  Shape image_;
  Shape before_;
  Shape filters_;
  bool changes_filters_;
};

}  // namespace plait::cuda
