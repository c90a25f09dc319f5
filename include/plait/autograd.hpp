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
/// It is zero for an input that the outputs do not depend on. No variable's grad() changes.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options = {});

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
