#include <algorithm>

#include "compiler/passes/passes.hpp"
#include "compiler/passes/pattern.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// The order that makes a tensor of [batch, channels, sizes...] channels-last, and its inverse.
Shape to_last(int rank) {
  Shape order = axes_between(0, rank);
  std::ranges::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Shape to_first(int rank) {
  Shape order = axes_between(0, rank);
  std::ranges::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

Shape reordered(const Shape& values, const Shape& order) {
  Shape result;
  for (const std::int64_t axis : order) result.push_back(values[axis]);
  return result;
}

bool slides_a_window(const Tensor& x) {
  return is_op(x, convolution_op) || is_op(x, convolution_input_gradient_op) ||
         is_op(x, max_pool_op) || is_op(x, max_pool_gradient_op) || is_op(x, avg_pool_op);
}

class Sinker {
 public:
  Tensor operator()(const Tensor& x, const Tensor& /*original*/) {
    if (!has_ranks(x)) return {};
    const Tensors& inputs = x.node().inputs;
    if (is_op(x, permute_op)) {
      if (!is_op(inputs[0], permute_op) || !has_ranks(inputs[0])) return {};
      const Shape order = reordered(permutation_of(inputs[0]), permutation_of(x));
      const Tensor& source = input_of(inputs[0], 0);
      return std::ranges::is_sorted(order) ? source : permute_dims(source, order);
    }
    const auto any_input = [&](bool (Sinker::*test)(const Tensor&) const) {
      return std::ranges::any_of(
          inputs, [&](const Tensor& y) { return y.ndim() == x.ndim() && (this->*test)(y); });
    };
    if (slides_a_window(x) || (x.node().op->view == nullptr && any_input(&Sinker::is_image)))
      images_.insert(x.node().id);
    if (!any_input(&Sinker::is_permuted_image)) return {};
    const Tensor image = on_images(x);
    if (!image.defined()) return {};
    images_.insert(image.node().id);
    return permute_dims(image, to_last(x.ndim()));
  }

 private:
  [[nodiscard]] bool is_image(const Tensor& x) const { return images_.contains(x.node().id); }
  [[nodiscard]] bool is_permuted_image(const Tensor& x) const {
    return is_op(x, permute_op) && is_image(input_of(x, 0)) &&
           permutation_of(x) == to_last(x.ndim());
  }

  /// Applies the op of `x` to the channels-first images that its inputs are views of, if it can.
  [[nodiscard]] Tensor on_images(const Tensor& x) const {
    const int rank = x.ndim();
    const Op& op = *x.node().op;
    Tensors inputs = x.node().inputs;
    for (Tensor& input : inputs) {
      // A full-size operand, as in a transformer after a convolution, is not worth permuting.
      const bool is_whole =
          input.size() == unknown_dim || (input.size() == x.size() && x.size() > x.shape(-1));
      if (input.ndim() == rank && is_permuted_image(input)) {
        input = input_of(input, 0);
      } else if (is_whole || (!op.is_scalar() && input.ndim() > 0)) {
        return {};
      } else if (input.ndim() > 0) {
        Shape shape = input.shape();
        shape.insert(shape.begin(), rank - shape.size(), 1);
        input = permute_dims(reshape(input, shape), to_first(rank));
      }
    }
    if (op.is_scalar()) return reapply(x, inputs);
    if (&op != &concat_op && &op != &pad_op && &op != &mean_op && &op != &reduce_op) return {};

    Attributes attributes = x.node().attributes;
    for (auto& [name, value] : attributes) {
      if (name == "before" || name == "after" || name == "step") {
        value.emplace<Shape>(reordered(Call(x).ints(name), to_first(rank)));
      } else if (name == "axis" || name == "axes") {
        const Shape axes = name == "axis" ? Shape{Call(x).axis()} : Call(x).axes();
        value.emplace<Shape>(reordered(to_last(rank), axes));
      }
    }
    return apply(op, inputs, attributes);
  }

  /// The nodes that are [batch, channels, sizes...] because they come from a convolution or a
  /// pooling. Keyed by id, since passes free nodes and addresses are reused.
  std::unordered_set<std::uint64_t> images_;
};

}  // namespace

Dag sink_permutes(const Dag& graph) { return rewrite(graph, Sinker()); }

}  // namespace plait
