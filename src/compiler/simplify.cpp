#include <algorithm>

#include "compiler/passes.hpp"
#include "compiler/pattern.hpp"
#include "core/convert.hpp"
#include "ops/records.hpp"
#include "ops/window.hpp"
#include "plait/functional.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

/// The node that `x` only passes on, if there is one.
Tensor passed_through(const Tensor& x) {
  // Values are immutable, and a Plan has one device.
  if (x.node().op->view == same_layout || is_op(x, copy_op)) return input_of(x, 0);

  const auto is_neutral = [&](std::size_t i, double number) {
    const Tensor& other = input_of(x, 1 - i);
    return number_in(input_of(x, i)) == number && other.shape() == x.shape() &&
           other.dtype() == x.dtype();
  };
  if ((is_op(x, multiply_op) || is_op(x, divide_op)) && is_neutral(1, 1)) return input_of(x, 0);
  if (is_op(x, multiply_op) && is_neutral(0, 1)) return input_of(x, 1);
  if ((is_op(x, add_op) || is_op(x, subtract_op)) && is_neutral(1, 0)) return input_of(x, 0);
  if (is_op(x, add_op) && is_neutral(0, 0)) return input_of(x, 1);
  return {};
}

/// For a reshape: the matrices that it transposes, if it splits batch axes that were merged only
/// for that. PyTorch's exporter transposes keys so, and merging would take a copy.
Tensor transposed_matrices(const Tensor& x) {
  const Tensor& turned = input_of(x, 0);
  if (!is_op(turned, permute_op) || Call(turned).ints("axes") != Shape{0, 2, 1}) return {};
  const Tensor& merged = input_of(turned, 0);
  if (!is_op(merged, reshape_op) || input_of(merged, 0).ndim() < 2) return {};
  const Tensor direct = matrix_transpose(input_of(merged, 0));
  const bool same = direct.shape() == x.shape() && x.shape(-2) == turned.shape(1) &&
                    x.shape(-1) == turned.shape(2);
  return same ? direct : Tensor();
}

/// A large reduction over the batch and other axes leaves few results, and so few threads with
/// work. It is done for each sample first.
Tensor split_by_sample(const Tensor& x) {
  constexpr std::int64_t least_elements = 1 << 15;
  if (!is_op(x, reduce_op) || is_half(x.dtype())) return {};
  const Call call(x);
  const Shape axes = call.axes();
  const Tensor& input = call.input(0);
  if (input.size() < least_elements || axes.front() != 0 || input.shape(0) == 1 ||
      input.size() == x.size() * input.shape(0))
    return {};
  const auto reduce = [&](const Tensor& y, const Shape& over) {
    return apply(reduce_op, {y},
                 {{"reducer", call.attr<Reducer>("reducer")}, {"axes", over}, {"keepdims", true}});
  };
  return reduce(reduce(input, {axes.begin() + 1, axes.end()}), {0});
}

/// For a window over an image that was padded with zeros: the same, which does the padding itself.
Tensor padding_itself(const Tensor& x) {
  const bool pools = is_op(x, max_pool_op);
  if ((!pools && !is_op(x, convolution_op)) || !is_op(input_of(x, 0), pad_op)) return {};
  const Call padding(input_of(x, 0));
  // A maximum ignores its own padding. Zeros cannot beat what a ReLU gave either.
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

/// Equal for nodes that compute the same from their first `inputs`.
std::string signature_of(const Node& node, std::size_t inputs) {
  Key key;
  key << node.op << node.attributes;
  for (const Tensor& input : std::span(node.inputs).first(inputs)) {
    const std::optional<Scalar> number = uniform_value(input);
    key << number.has_value();
    if (number) {
      key << input.dtype() << input.shape();
      with_wide_type(input.dtype(), [&]<class T>(T) { key << number->as<T>(); });
    } else {
      key << input.node().id;
    }
  }
  return key.str();
}

}  // namespace

Dag simplify(const Dag& graph) {
  std::unordered_map<std::string, Tensor> seen;
  return rewrite(graph, [&](Tensor x, const Tensor& /*original*/) -> Tensor {
    if (x.size() == 0) return allocate_tensor(x.shape(), x.dtype());
    if (Tensor source = passed_through(x); source.defined()) return source;
    // The first of two reshapes might take a copy that the second does not need.
    if (is_op(x, reshape_op) && is_op(input_of(x, 0), reshape_op)) {
      x = reshape(input_of(input_of(x, 0), 0), x.shape());
      if (!is_op(x, reshape_op)) return x;
    }
    if (is_op(x, reshape_op)) {
      if (Tensor direct = transposed_matrices(x); direct.defined()) x = std::move(direct);
    }
    if (Tensor direct = padding_itself(x); direct.defined()) x = std::move(direct);
    const auto [known, is_new] =
        seen.try_emplace(signature_of(x.node(), x.node().inputs.size()), x);
    if (is_new && is_op(x, concat_op)) {
      // One that adds a part to an earlier one can share its memory.
      const auto shorter = seen.find(signature_of(x.node(), x.node().inputs.size() - 1));
      if (shorter != seen.end())
        known->second = reapply(x, {shorter->second, x.node().inputs.back()});
    }
    if (Tensor split = is_new ? split_by_sample(x) : Tensor(); split.defined())
      known->second = std::move(split);
    return known->second;
  });
}

}  // namespace plait
