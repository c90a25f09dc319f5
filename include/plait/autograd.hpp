#pragma once

#include "plait/tensor.hpp"

namespace plait {

struct GradOptions {
  /// The weight of each output's elements. It may be left out for outputs of one element.
  Tensors grad_outputs{};
  /// Makes the gradients differentiable in their turn.
  bool create_graph = false;
};

/// The gradient of the sum of `outputs` with respect to each of `inputs`, which must require one.
/// It is zero for an input that the outputs do not depend on. No variable's grad() changes, and
/// the tape is kept.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options = {});

/// The derivatives of `function` at `inputs`. Element [i][j] has the axes of output i and then
/// those of input j, and is undefined if that input does not hold floats. It takes a backward pass
/// for each element of the outputs.
std::vector<Tensors> jacobian(const Function& function, const Tensors& inputs,
                              bool create_graph = false);

struct GradcheckOptions {
  /// The step of the finite differences.
  double eps = 1e-6;
  double atol = 1e-5;
  double rtol = 1e-3;
};
/// Compares the Jacobian of `function` with central differences, for all floating-point inputs,
/// which it casts to float64. Throws, naming the element, if they differ.
void gradcheck(const Function& function, const Tensors& inputs,
               const GradcheckOptions& options = {});

/// Gives the gradient of each input, or an undefined tensor for none.
using Backward = std::function<Tensors(const Tensors& inputs, const Tensors& outputs,
                                       const Tensors& grad_outputs)>;
/// `forward`, with `backward` as its gradient. That is called for each output that has a gradient,
/// with zeros for the others. If both use plait's ops only, the function can be compiled.
Function custom_function(Function forward, Backward backward);

/// While one lives, an op on this thread throws if it makes a NaN or an infinity, forward or
/// backward. The message names the op, its layer and the ranges of its inputs. Nothing is compiled,
/// and all is slow.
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

/// Sets is_grad_enabled() for as long as it lives.
class GradMode {
 public:
  explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool outer_;
};

class NoGrad : public GradMode {
 public:
  NoGrad() : GradMode(false) {}
};

}  // namespace plait
