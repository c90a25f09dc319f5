#include "compiler/passes/pattern.hpp"
#include "ops/convolution/window.hpp"
#include "ops/records.hpp"
#include "plait/functional.hpp"

namespace plait {

Tensor with_padding_folded(const Tensor& x) {
  const bool pools = is_op(x, max_pool_op);
  if ((!pools && !is_op(x, convolution_op)) || !is_op(input_of(x, 0), pad_op)) return {};
  const Call padding(input_of(x, 0));
  // Max pooling ignores its own padding. Padding with zeros is equivalent only after a ReLU.
  if (number_in(padding.input(1)) != 0 || (pools && !is_op(padding.input(0), relu_op))) return {};
  const Shape& before = padding.ints("before");
  const Shape& after = padding.ints("after");
  const auto is_one = [](std::int64_t step) { return step == 1; };
  if (before[0] + before[1] + after[0] + after[1] != 0 ||
      !std::ranges::all_of(padding.ints("step"), is_one))
    return {};

  const Window window = window_of(Call(x));
  Shape amounts(2 * window.size());
  for (std::size_t i = 0; i < window.size(); ++i) {
    const std::int64_t front = amounts[i] = window[i].before + before[i + 2];
    const std::int64_t back = amounts[window.size() + i] = window[i].after + after[i + 2];
    // Each window must still hold an element of the image.
    if (window[i].dilation != 1 || std::max(front, back) >= window[i].size) return {};
  }
  Attributes attributes = x.node().attributes;
  for (Attribute& each : attributes) {
    if (each.name == "padding") each.value.emplace<Shape>(amounts);
    if (each.name == "auto_pad") each.value.emplace<Shape>(1, static_cast<int>(AutoPad::none));
  }
  Tensors inputs = x.node().inputs;
  inputs[0] = padding.input(0);
  const Tensor direct = apply(*x.node().op, std::move(inputs), std::move(attributes));
  return direct.shape() == x.shape() ? direct : Tensor();
}

}  // namespace plait
