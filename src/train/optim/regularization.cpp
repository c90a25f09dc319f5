#include "train/optim/regularization.hpp"

#include "core/graph/dag.hpp"
#include "core/tensor/variable.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "session/graph_state.hpp"
#include "train/head.hpp"

namespace plait::optim {
namespace {

/// The variable behind `weight`. Undefined if it exists only in a graph.
Tensor eager_variable(const Tensor& weight) {
  const Tensor& backing = is_symbol(weight) ? symbol_of(weight).backing : weight;
  return backing.defined() && backing.is_variable() ? backing : Tensor();
}

}  // namespace

bool is_regularized(const Tensor& weight) {
  const Tensor variable = eager_variable(weight);
  if (!variable.defined() || !variable.node().cell->regularizer) return false;
  // Read it in a trace, because a compiled step is retraced when a variable that it has read is
  // frozen.
  return (Trace::current() != nullptr ? read(variable) : variable).requires_grad();
}

Tensor penalty_of(const Tensor& weight) {
  return eager_variable(weight).node().cell->regularizer(widened(weight));
}

Tensor regularized_gradient(const Tensor& weight) {
  const GradMode recording(true);
  const Tensor value = as_leaf(widened(weight));
  const Tensor gradient = grad({weight.node().cell->regularizer(value)}, {value})[0];
  return weight.grad().defined() ? widened(weight.grad()) + gradient : gradient;
}

Tensor constrained(const Tensor& weight, const Tensor& value) {
  const Tensor variable = eager_variable(weight);
  if (!variable.defined() || !variable.node().cell->constraint) return value;
  return variable.node().cell->constraint(value);
}

Tensor regularization_loss(const nn::Module& model) {
  const NoGrad no_grad;
  Tensor total;
  for (const Tensor& weight : model.parameters()) {
    if (is_regularized(weight))
      total = total.defined() ? total + penalty_of(weight) : penalty_of(weight);
  }
  return total;
}

}  // namespace plait::optim
