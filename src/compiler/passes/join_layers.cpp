#include "compiler/passes/passes.hpp"
#include "ops/convolution/window.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/functional.hpp"

namespace plait {
namespace {

const Op linear_op{
    .name = "linear",
    .shape =
        [](const Call& call) {
          Shape shape = call.shape(0);
          shape.back() = call.shape(1).front();
          return shape;
        },
    .decompose =
        [](const Call& call) {
          return linear(call.input(0), call.input(1), call.optional_input(2));
        },
};

Tensor as_linear(const Tensor& product, FixedNodes& fixed) {
  const Tensor& transposed = input_of(product, 1);
  if (!is_op(transposed, permute_op) || transposed.ndim() != 2 || !fixed.contains(transposed))
    return {};
  return apply(linear_op, {input_of(product, 0), input_of(transposed, 0)});
}

/// `y` with `bias` as a third input, if that holds one number for each of its channels.
Tensor with_bias(const Tensor& y, const Tensor& bias) {
  const bool convolves = is_op(y, convolution_op);
  if (!convolves && !(is_op(y, linear_op) && y.node().inputs.size() == 2)) return {};
  const int axis = convolves ? 1 - y.ndim() : -1;
  const std::int64_t channels = y.shape(axis);
  if (bias.ndim() < -axis || bias.ndim() > y.ndim() || bias.shape(axis) != channels ||
      bias.size() != channels || bias.dtype() != y.dtype())
    return {};
  const Tensor flat = reshape(is_op(bias, reshape_op) ? input_of(bias, 0) : bias, {channels});
  const OriginScope origin(y.node().origin);
  return apply(convolves ? biased_convolution_op : linear_op,
               {input_of(y, 0), input_of(y, 1), flat}, y.node().attributes);
}

}  // namespace

const Op biased_convolution_op{
    .name = "convolution",
    .shape = [](const Call& call) { return convolution_op.shape(call); },
    .decompose =
        [](const Call& call) {
          const Tensor y = apply(convolution_op, {call.input(0), call.input(1)},
                                 call.output().node().attributes);
          return add_channel_bias(y, call.input(2));
        },
};

Dag join_layers(const Dag& graph) {
  const NodeMap<int> uses = count_uses(graph);
  FixedNodes fixed(graph, true);
  return rewrite(graph, [&](const Tensor& x, const Tensor& original) -> Tensor {
    if (is_op(x, matmul_op)) return as_linear(x, fixed);
    if (!is_op(x, add_op)) return {};
    const std::size_t side = fixed.contains(input_of(x, 1)) ? 0 : 1;
    const Tensor& bias = input_of(x, 1 - side);
    if (!fixed.contains(bias) || uses.at(&input_of(original, side).node()) > 1) return {};
    return with_bias(input_of(x, side), bias);
  });
}

}  // namespace plait
