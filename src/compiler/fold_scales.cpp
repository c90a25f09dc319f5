#include "compiler/passes.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

/// A convolution or a matrix product with fixed weights, plus a fixed bias if that is defined.
struct Product {
  Tensor node;
  Tensor bias{};

  [[nodiscard]] bool is_convolution() const { return is_op(node, convolution_op); }

  /// Whether `x` has one value for each output channel, or one for all.
  [[nodiscard]] bool is_per_channel(const Tensor& x) const {
    const int axis = (is_convolution() ? 1 : node.ndim() - 1) - node.ndim();
    return x.ndim() <= node.ndim() &&
           (x.size() == 1 ||
            (x.ndim() >= -axis && x.size() == x.shape(axis) && x.size() == node.shape(axis)));
  }

  [[nodiscard]] Product scaled(const Tensor& scale) const {
    const Tensor& weight = input_of(node, 1);
    Shape shape(weight.ndim(), 1);
    (is_convolution() ? shape.front() : shape.back()) = scale.size();
    const Tensor folded = astype(widened(weight) * reshape(scale, shape), weight.dtype());
    return {reapply(node, {input_of(node, 0), folded}),
            bias.defined() ? widened(bias) * scale : bias};
  }

  [[nodiscard]] Product shifted(const Tensor& shift) const {
    return {node, bias.defined() ? widened(bias) + shift : shift};
  }

  [[nodiscard]] Tensor value() const {
    return bias.defined() ? node + astype(bias, node.dtype()) : node;
  }
};

class Folder {
 public:
  Folder(const Dag& graph, FixedNodes& fixed) : uses_(count_uses(graph)), fixed_(fixed) {}

  Tensor operator()(const Tensor& x, const Tensor& original) {
    if (!is_floating(x.dtype()) || fixed_.contains(x)) return {};
    const std::optional<Product> product = as_product(x, original);
    if (!product) return {};
    // Anything else that uses the value must get it unscaled.
    if (uses_.at(&original.node()) == 1) open_.emplace(&original.node(), *product);
    return product->value();
  }

 private:
  std::optional<Product> as_product(const Tensor& x, const Tensor& original) {
    if (is_op(x, convolution_op) || (is_op(x, matmul_op) && input_of(x, 1).ndim() == 2)) {
      return fixed_.contains(input_of(x, 1)) ? std::optional(Product{x}) : std::nullopt;
    }
    const bool commutes = is_op(x, add_op) || is_op(x, multiply_op);
    for (std::size_t i = 0; i < (commutes ? 2 : 1); ++i) {
      const auto open = open_.find(&input_of(original, i).node());
      if (open == open_.end()) continue;
      const Product& product = open->second;
      const auto foldable = [&](const Tensor& y) {
        return fixed_.contains(y) && product.is_per_channel(y);
      };
      if (is_op(x, batch_norm_op)) {
        const Affine affine = affine_form(Call(x));
        const Tensor scale = per_channel(affine.scale, x.ndim());
        const Tensor shift = per_channel(affine.shift, x.ndim());
        if (foldable(scale) && foldable(shift)) return product.scaled(scale).shifted(shift);
      } else if (commutes && foldable(input_of(x, 1 - i))) {
        return is_op(x, add_op) ? product.shifted(input_of(x, 1 - i))
                                : product.scaled(input_of(x, 1 - i));
      }
    }
    return std::nullopt;
  }

  NodeMap<int> uses_;
  FixedNodes& fixed_;
  /// By original node: the products that their only user may still change.
  NodeMap<Product> open_;
};

}  // namespace

Dag fold_scales(const Dag& graph, FixedNodes& fixed) {
  return rewrite(graph, Folder(graph, fixed));
}

}  // namespace plait
