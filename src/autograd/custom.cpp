// Functions that bring their own gradient.
#include <algorithm>

#include "core/graph/dag.hpp"
#include "core/graph/identity.hpp"
#include "core/tensor/variable.hpp"
#include "plait/autograd.hpp"
#include "plait/creation.hpp"

namespace plait {
namespace {

using Opaque = std::shared_ptr<const void>;

Tensors custom_gradient(const Call& call, const Tensor& dy);

/// (outputs[index], outputs..., inputs...; backward, count, index): that output, on the tape.
const Op custom_op{
    .name = "custom_function",
    .shape = same_as_input,
    .view = same_layout,
    .gradient = custom_gradient,
};

/// `operands` are `count` outputs that are off the tape, and then the inputs.
Tensors linked(const Opaque& backward, const Tensors& operands, std::size_t count) {
  Tensors outputs;
  for (std::size_t i = 0; i < count; ++i) {
    Tensors inputs = operands;
    inputs.insert(inputs.begin(), operands[i]);
    outputs.push_back(apply(custom_op, std::move(inputs),
                            {{"backward", backward}, {"count", count}, {"index", i}}));
  }
  return outputs;
}

/// A gradient is linear in the outputs' gradients, so each output can be taken on its own.
Tensors custom_gradient(const Call& call, const Tensor& dy) {
  const auto backward = call.attr<Opaque>("backward");
  const auto count = call.attr<std::size_t>("count");
  const Tensors operands(call.inputs().begin() + 1, call.inputs().end());
  const Tensors inputs(operands.begin() + count, operands.end());
  const Tensors outputs = linked(backward, operands, count);
  Tensors grad_outputs;
  for (const Tensor& y : outputs)
    grad_outputs.push_back(grad_outputs.size() == call.attr<std::size_t>("index") ? dy
                                                                                  : zeros_like(y));

  Tensors gradients =
      (*static_cast<const Backward*>(backward.get()))(inputs, outputs, grad_outputs);
  if (gradients.size() != inputs.size())
    fail("custom_function: backward gave {} gradients for {} inputs", gradients.size(),
         inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (gradients[i].defined() && gradients[i].shape() != inputs[i].shape()) {
      fail("custom_function: input {} is {}, but backward gave it a gradient of {}", i,
           to_string(inputs[i].shape()), to_string(gradients[i].shape()));
    }
  }
  gradients.insert(gradients.begin(), 1 + count, Tensor());
  return gradients;
}

}  // namespace

Function custom_function(Function forward, Backward backward) {
  return [forward = std::move(forward),
          rule = Opaque(std::make_shared<const Backward>(std::move(backward)))](Tensors inputs) {
    std::ranges::transform(inputs, inputs.begin(), read);
    Tensors operands;
    {
      const NoGrad no_grad;
      std::ranges::transform(forward(inputs), std::back_inserter(operands), &Tensor::detach);
    }
    const std::size_t count = operands.size();
    std::ranges::copy(inputs, std::back_inserter(operands));
    return linked(rule, operands, count);
  };
}

}  // namespace plait
