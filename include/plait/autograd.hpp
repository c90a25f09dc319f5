#pragma once

#include "plait/tensor.hpp"

namespace plait {

struct GradOptions {
  /// The upstream gradient of each output. It may be omitted for outputs of one element.
  Tensors grad_outputs{};
  /// Makes the gradients themselves differentiable.
  bool create_graph = false;
};

/// The gradient of the sum of `outputs` with respect to each of `inputs`, which must require
/// gradients. It is zero for an input that the outputs do not depend on. No variable's grad()
/// changes, and the tape is kept.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options = {});

/// The Jacobian of `function` at `inputs`. Element [i][j] has the axes of output i followed by the
/// axes of input j, and is undefined if that input is not floating-point. It costs one backward
/// pass for each element of the outputs.
std::vector<Tensors> jacobian(const Function& function, const Tensors& inputs,
                              bool create_graph = false);

struct GradcheckOptions {
  /// The step size of the finite differences.
  double eps = 1e-6;
  /// The absolute tolerance.
  double atol = 1e-5;
  /// The relative tolerance.
  double rtol = 1e-3;
};
/// Compares the Jacobian of `function` with central differences, for all floating-point inputs,
/// which it casts to float64. Throws, naming the element, if they differ.
void gradcheck(const Function& function, const Tensors& inputs,
               const GradcheckOptions& options = {});

/// Returns the gradient of each input, or an undefined tensor for an input that has none.
using Backward = std::function<Tensors(const Tensors& inputs, const Tensors& outputs,
                                       const Tensors& grad_outputs)>;
/// `forward`, with `backward` as its gradient. `backward` is called once for each output that has a
/// gradient, with zeros for the other outputs. If both use only plait's ops, the result can be
/// compiled.
Function custom_function(Function forward, Backward backward);

/// While it is in scope, any op on this thread throws if it produces a NaN or an infinity, in the
/// forward or the backward pass. The message names the op, its layer and the ranges of its inputs.
/// It disables compilation, and is slow.
class DetectAnomaly {
 public:
  explicit DetectAnomaly(bool enabled = true);
  ~DetectAnomaly();
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;

 private:
  bool outer_;
};

/// Whether ops on this thread are recorded for differentiation.
bool is_grad_enabled();

/// Sets is_grad_enabled() on this thread while it is in scope.
class GradMode {
 public:
  explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool outer_;
};

/// Disables gradient recording on this thread while it is in scope.
class NoGrad : public GradMode {
 public:
  NoGrad() : GradMode(false) {}
};

}  // namespace plait
