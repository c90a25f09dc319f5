// The regularisers and constraints that a model's file puts on its weights, as Keras applies them.
#pragma once

#include "plait/module.hpp"

namespace plait::optim {

// `weight` is a variable, or a graph's node for one.

/// False for a frozen weight.
bool is_regularized(const Tensor& weight);
/// The penalty that the weight adds to the loss.
Tensor penalty_of(const Tensor& weight);
/// The weight's grad(), if any, plus the gradient of its penalty, in its working dtype.
Tensor regularized_gradient(const Tensor& weight);
/// Applies the weight's constraint, if any, to its updated `value`.
Tensor constrained(const Tensor& weight, const Tensor& value);

/// The sum of all weights' penalties. Undefined if there are none.
Tensor regularization_loss(const nn::Module& model);

}  // namespace plait::optim
