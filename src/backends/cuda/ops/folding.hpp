// Tensor cores want dozens of channels, and a photo has three. With the channels last, several
// neighbouring pixels can be read as one pixel of more channels, and several neighbouring results
// as one of more filters. Neither image has to move for that. Only the filters are laid out anew,
// once for each of the results that they now give.
#pragma once

#include "backends/cuda/libraries/cudnn.hpp"
#include "backends/gpu/program.hpp"
#include "runtime/plan.hpp"

namespace plait::cuda {

class Folding {
 public:
  /// `plain` is the problem as the graph states it. It may be left as it is.
  explicit Folding(const Convolution& plain);

  /// What the libraries are given.
  [[nodiscard]] const Convolution& problem() const { return problem_; }
  /// The results that are taken for one.
  [[nodiscard]] std::int64_t copies() const { return copies_; }

  /// Between the windows of two neighbouring results.
  [[nodiscard]] std::int64_t stride() const { return stride_; }
  /// The shape of the padded input, and where the input lies in that.
  [[nodiscard]] const Shape& image() const { return image_; }
  [[nodiscard]] const Shape& before() const { return before_; }

  /// The shape of the padded filters: [copies, filters, taps..., channels], row-major.
  [[nodiscard]] const Shape& filters() const { return filters_; }
  /// Whether those differ from the weight with its channels last.
  [[nodiscard]] bool changes_filters() const { return changes_filters_; }
  [[nodiscard]] gpu::BoundedKernel spread(const Operand& weight, const Operand& filters) const;
  /// Its adjoint. The weight has its channels last.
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
