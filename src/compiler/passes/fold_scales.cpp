// (x · w + b) · s + t becomes x · (w · s) + (b · s + t), if the dtype can hold those weights.
#include <limits>

#include "compiler/passes/assumptions.hpp"
#include "compiler/passes/passes.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait {
namespace {

double smallest_normal(DType dtype) {
  if (dtype == DType::float16) return 0x1p-14;
  return dtype == DType::float64 ? std::numeric_limits<double>::min()
                                 : std::numeric_limits<float>::min();
}

/// Weights are examined on the host, so that a GPU compiles no kernels for that.
Tensor magnitudes(const Tensor& x) { return abs(widened(x.to(Device()))); }

/// A convolution or a matrix product with fixed weights, plus a fixed bias if that is defined.
struct Product {
  Tensor node;
  Tensor bias{};

  [[nodiscard]] bool is_convolution() const { return is_op(node, convolution_op); }
  [[nodiscard]] const Tensor& weight() const { return input_of(node, 1); }

  /// Whether `x` has one value for each output channel, or one for all.
  [[nodiscard]] bool is_per_channel(const Tensor& x) const {
    const int axis = (is_convolution() ? 1 : node.ndim() - 1) - node.ndim();
    return x.ndim() <= node.ndim() &&
           (x.size() == 1 ||
            (x.ndim() >= -axis && x.size() == x.shape(axis) && x.size() == node.shape(axis)));
  }

  /// The axes of the weight that one output channel sums over.
  [[nodiscard]] Shape summed_axes() const {
    return is_convolution() ? axes_between(1, weight().ndim()) : Shape{0};
  }

  [[nodiscard]] Product scaled(const Tensor& scale) const {
    Shape shape(weight().ndim(), 1);
    (is_convolution() ? shape.front() : shape.back()) = scale.size();
    const Tensor folded = astype(widened(weight()) * reshape(scale, shape), weight().dtype());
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
  Folder(const Dag& graph, FixedNodes& fixed, Assumptions& assumptions, DType precision)
      : uses_(count_uses(graph)), fixed_(fixed), assumptions_(assumptions), precision_(precision) {
    for (const Tensor& x : topological_order(graph.roots())) {
      if (is_op(x, add_op)) summands_.insert({&input_of(x, 0).node(), &input_of(x, 1).node()});
    }
  }

  Tensor operator()(const Tensor& x, const Tensor& original) {
    if (!is_floating(x.dtype()) || fixed_.contains(x)) return {};
    const std::optional<Product> product = as_product(x, original);
    if (!product) return {};
    // Anything else that uses the value must get it unscaled.
    if (is_private(original)) open_.emplace(&original.node(), *product);
    return product->value();
  }

 private:
  [[nodiscard]] bool is_private(const Tensor& original) const {
    return uses_.at(&original.node()) == 1;
  }

  std::optional<Product> as_product(const Tensor& x, const Tensor& original) {
    if (is_op(x, convolution_op) || (is_op(x, matmul_op) && input_of(x, 1).ndim() == 2)) {
      Product product{x};
      if (fixed_.contains(product.weight()) && product.weight().size() > 0) return product;
    }
    const bool commutes = is_op(x, add_op) || is_op(x, multiply_op);
    if (!commutes && !is_op(x, batch_norm_op)) return std::nullopt;
    for (std::size_t i = 0; i < (commutes ? 2 : 1); ++i) {
      const auto open = open_.find(&input_of(original, i).node());
      if (open == open_.end()) continue;
      const Product& product = open->second;
      if (!commutes) return normalized(product, x);
      // A float32 number beside halves would lose its digits.
      const Tensor& other = input_of(x, 1 - i);
      if (!fits(product, other) || other.dtype() != x.dtype()) continue;
      if (is_op(x, add_op)) return shifted(product, other);
      return scaled(product, other, is_private(original) && summands_.contains(&original.node()));
    }
    return std::nullopt;
  }

  bool fits(const Product& product, const Tensor& x) {
    return fixed_.contains(x) && product.is_per_channel(x);
  }

  std::optional<Product> shifted(const Product& product, const Tensor& shift) {
    const Product result = product.shifted(shift);
    return product.bias.defined() ? provided(result, keeps_bias(result)) : result;
  }

  std::optional<Product> scaled(const Product& product, const Tensor& scale, bool is_summand) {
    const Product result = product.scaled(scale);
    const Tensor sizes = magnitudes(product.weight());
    // An input may be huge just where a weight is tiny, so no weight may underflow.
    const Tensor least = min(where(sizes == 0, std::numeric_limits<double>::infinity(), sizes),
                             product.summed_axes());
    Tensor condition =
        logical_and(logical_and(keeps_weights(product, scale), keeps_bias(result)),
                    all(is_at_least(least, scale, smallest_normal(product.node.dtype()))));
    // Any other scale decides the sign of a zero, which only a sum forgets.
    if (!is_summand) condition = logical_and(condition, all(scale.to(Device()) > 0));
    return provided(result, condition);
  }

  std::optional<Product> normalized(const Product& product, const Tensor& batch_norm) {
    const Affine affine = affine_form(Call(batch_norm));
    const Tensor scale = per_channel(affine.scale, batch_norm.ndim());
    const Tensor shift = per_channel(affine.shift, batch_norm.ndim());
    if (!fits(product, scale) || !fits(product, shift)) return std::nullopt;
    const Product result = product.scaled(scale).shifted(shift);
    return provided(result, logical_and(keeps_weights(product, scale), keeps_bias(result)));
  }

  std::optional<Product> provided(const Product& result, const Tensor& condition) {
    return assumptions_.holds(condition) ? std::optional(result) : std::nullopt;
  }

  /// The dtype in which a back end may store the weights.
  [[nodiscard]] DType stored_dtype(const Product& product) const {
    return product.node.dtype() == DType::float32 ? precision_ : product.node.dtype();
  }

  /// For each channel: whether size · |scale| is `bound` or more, or else is truly zero.
  static Tensor is_at_least(const Tensor& size, const Tensor& scale, double bound) {
    const Tensor factor = flatten(magnitudes(scale));
    return logical_or(size * factor >= bound, minimum(size, factor) == 0);
  }

  /// Whether no scaled weight overflows, and the ones that carry each channel keep their digits.
  [[nodiscard]] Tensor keeps_weights(const Product& product, const Tensor& scale) const {
    // Those are the weights within this factor of its largest.
    constexpr double spread = 8;
    const DType dtype = stored_dtype(product);
    const Tensor most = max(magnitudes(product.weight()), product.summed_axes());
    return all(logical_and(most * flatten(magnitudes(scale)) <= largest_finite(dtype),
                           is_at_least(most, scale, spread * smallest_normal(dtype))));
  }

  [[nodiscard]] Tensor keeps_bias(const Product& folded) const {
    if (!folded.bias.defined()) return scalar_tensor(true, DType::bool_);
    return all(magnitudes(folded.bias) <= largest_finite(stored_dtype(folded)));
  }

  NodeMap<int> uses_;
  std::unordered_set<const Node*> summands_;
  FixedNodes& fixed_;
  Assumptions& assumptions_;
  DType precision_;
  /// By original node: the products that their only user may still change.
  NodeMap<Product> open_;
};

}  // namespace

Dag fold_scales(const Dag& graph, FixedNodes& fixed, Assumptions& assumptions, DType precision) {
  return rewrite(graph, Folder(graph, fixed, assumptions, precision));
}

}  // namespace plait
