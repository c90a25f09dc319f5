// Gradient clipping.
#include <cmath>

#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "plait/optim.hpp"
#include "train/parallel/averager.hpp"

namespace plait::optim {
namespace {

Tensors with_gradients(Tensors parameters) {
  std::erase_if(parameters, [](const Tensor& x) { return !x.grad().defined(); });
  return parameters;
}

}  // namespace

Tensor clip_grad_norm(const Tensors& parameters, double max_norm, double norm_type) {
  // Keeps the factor finite where all gradients are zero.
  constexpr double least_norm = 1e-6;
  if (!(max_norm >= 0 && norm_type > 0))
    fail("clip_grad_norm: max_norm cannot be {} with norm_type {}", max_norm, norm_type);
  const NoGrad no_grad;
  average_gradients(parameters);
  const Tensors clipped = with_gradients(parameters);
  const bool by_largest = std::isinf(norm_type);
  Tensor total = scalar_tensor(0, DType::float32);
  for (const Tensor& x : clipped) {
    const Tensor size = abs(widened(x.grad()));
    total = by_largest ? maximum(total, max(size)) : total + sum(pow(size, norm_type));
  }
  Tensor norm = by_largest ? total : pow(total, 1 / norm_type);
  const Tensor factor = minimum(max_norm / (norm + least_norm), 1);
  for (const Tensor& x : clipped) x.set_grad(x.grad() * factor);
  accept_gradients(parameters);
  return norm;
}

void clip_grad_value(const Tensors& parameters, double clip_value) {
  if (!(clip_value >= 0)) fail("clip_grad_value: clip_value cannot be {}", clip_value);
  const NoGrad no_grad;
  average_gradients(parameters);
  for (const Tensor& x : with_gradients(parameters))
    x.set_grad(clip(x.grad(), -clip_value, clip_value));
  accept_gradients(parameters);
}

}  // namespace plait::optim
