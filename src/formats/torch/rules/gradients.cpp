// The backward ops that have kernels of their own in plait. torch.compile decomposes the others.
#include "core/graph/identity.hpp"
#include "formats/torch/rules/families.hpp"
#include "ops/convolution/window.hpp"
#include "plait/autograd.hpp"

namespace plait::torch {
namespace {

/// A backward op takes the gradient of the result, and then the forward op's arguments under the
/// same names. Returns the gradients of the first `count` of those arguments.
Tensors gradients_of(const Meaning& meaning, const Node& n, int count) {
  for_each_leaf(n.arguments, [](const Argument& argument) {
    if (argument.kind == Argument::Kind::tensor) sizes_of(argument.value);
  });
  Node forward = n;
  forward.results = {n.argument(0)};
  forward.arguments.erase(forward.arguments.begin());

  const GradMode recording(true);
  Tensors inputs;
  for (int i = 0; i < count; ++i) {
    inputs.push_back(apply(identity_op, {forward[i]}));
    inputs.back().node().requires_grad = true;
    forward.arguments[i].value = inputs.back();
  }
  return grad({meaning(forward).front()}, inputs, {.grad_outputs = {n[0]}});
}

Tensors gradients_of(std::string_view forward_op, const Node& n, int count) {
  return gradients_of(find_rule(forward_op)->meaning, n, count);
}

Tensors convolution_gradients(const Node& n) {
  Tensors gradients = gradients_of("aten.convolution", n, 2);
  Integers axes = axes_between(0, n[0].ndim());
  std::erase(axes, 1);
  gradients.push_back(sum(n[0], axes));
  return gradients;
}

Tensors adaptive_average_gradient(const Node& n) {
  const Shape& shape = sizes_of(n[0]);
  const Shape sizes(shape.end() - std::min(spatial_axes(n), n[0].ndim()), shape.end());
  const auto pool = [&](const Tensor& x) { return adaptive_avg_pool(x, sizes); };
  const auto meaning = [&](const Node& forward) {
    return Tensors{with_spatial_axes(spatial_axes(n), "", forward[0], pool)};
  };
  return gradients_of(meaning, n, 1);
}

Tensor added_at_maxima(const Node& n) {
  const auto pixels = [&](const Tensor& x) { return flatten(x, -spatial_axes(n)); };
  const Tensor empty = zeros(sizes_of(n["self"]), {.dtype = n.dtype()});
  return reshaped_like(scatter_add(pixels(empty), pixels(n["indices"]), pixels(n[0]), -1), empty);
}

Tensor embedding_gradient(const Node& n) {
  if (n.flag("scale_grad_by_freq")) fail("scale_grad_by_freq is not supported");
  const Tensor indices = expand_dims(flatten(n["indices"]), 1);
  const std::int64_t width = size_of(n[0], -1);
  const Tensor rows = reshape(widened(n[0]), {size_of(indices, 0), width});
  const Tensor empty = zeros({n.integer("num_weights"), width}, {.dtype = rows.dtype()});
  return scatter_add(empty, indices, where(indices == n.integer("padding_idx"), 0, rows), 0);
}

}  // namespace

Rules gradient_rules() {
  return {
      {"convolution_backward", convolution_gradients},
      {"avg_pool2d_backward avg_pool3d_backward",
       [](N n) { return gradients_of("aten.avg_pool2d", n, 1); }},
      {"_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward", adaptive_average_gradient},
      {"max_pool3d_with_indices_backward adaptive_max_pool2d_backward adaptive_max_pool3d_backward",
       added_at_maxima},
      {"embedding_dense_backward", embedding_gradient},

      // plait/_aot/decompositions.py defines these two.
      {"plait.max_pool2d_backward", [](N n) { return gradients_of("aten.max_pool2d", n, 1); }},
      {"plait.attention_backward",
       [](N n) { return gradients_of("aten.scaled_dot_product_attention", n, 3); }},
  };
}

}  // namespace plait::torch
