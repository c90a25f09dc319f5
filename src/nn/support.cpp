#include "nn/support.hpp"

#include <algorithm>
#include <cmath>

#include "core/graph/dag.hpp"
#include "core/tensor/variable.hpp"
#include "plait/creation.hpp"
#include "plait/nn/init.hpp"

namespace plait::nn {
namespace {

void empty_as(const Tensor& variable, const Shape& shape) {
  variable.node().data = {};
  variable.node().type.shape = shape;
  gradient_cell(variable).node().type.shape = shape;
}

}  // namespace

Tensors parameters_and_buffers(const Module& module) {
  Tensors variables = module.parameters();
  for (const auto& [name, buffer] : module.named_buffers()) variables.push_back(buffer);
  return variables;
}

Tensor unsized_variable(const Shape& shape, bool requires_grad) {
  Tensor cell = variable(zeros(1));
  cell.set_requires_grad(requires_grad);
  empty_as(cell, shape);
  return cell;
}

bool is_unsized(const Tensor& variable) {
  return variable.defined() && !has_static_shape(variable);
}

void give_shape(const Tensor& variable, const Shape& shape) {
  const UntracedScope now;
  const Tensor value = zeros(shape, {.device = variable.device()});
  empty_as(variable, shape);
  variable.assign(value);
}

std::int64_t size_to_infer(std::string_view layer, const Tensor& x, int axis) {
  if (!is_ranked(x) || x.ndim() < -axis || x.shape(axis) < 1) {
    fail("{}: it cannot infer its input size from {}", layer,
         is_ranked(x) ? to_string(x.shape()) : "a tensor of unknown rank");
  }
  return x.shape(axis);
}

void draw_weights(const Tensor& weight, const Tensor& bias, std::int64_t size) {
  const UntracedScope now;
  Shape shape = weight.shape();
  std::ranges::replace(shape, unknown_dim, size);
  give_shape(weight, shape);
  const double bound = 1 / std::sqrt(element_count({shape.begin() + 1, shape.end()}));
  init::uniform_(weight, -bound, bound);
  if (bias.defined()) init::uniform_(bias, -bound, bound);
}

}  // namespace plait::nn
