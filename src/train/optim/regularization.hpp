// The regularisers and constraints that a model's file puts on its weights, as Keras applies them.
#pragma once

#include "plait/module.hpp"

namespace plait::optim {

// `weight` is a variable, or a graph's node for one.

/// False for a frozen weight.
bool is_regularized(const Tensor& weight);
/// The term that it adds to the loss.
Tensor penalty_of(const Tensor& weight);
/// Its grad(), if any, plus the gradient of that term, in its working dtype.
Tensor regularized_gradient(const Tensor& weight);
/// What it keeps of the `value` that an update gave.
Tensor constrained(const Tensor& weight, const Tensor& value);

/// The sum of the terms of all weights. Undefined if there are none.
Tensor regularization_loss(const nn::Module& model);

}  // namespace plait::optim
