// (x · w + b) · s + t becomes x · (w · s) + (b · s + t), if the dtype can hold those weights.
#include <limits>

#include "compiler/passes/assumptions.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/passes/pattern.hpp"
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

/// A convolution or a matmul whose weights, and bias if it has one, are constant-foldable.
struct Layer {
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

  [[nodiscard]] Layer scaled(const Tensor& scale) const {
    Shape shape(weight().ndim(), 1);
    (is_convolution() ? shape.front() : shape.back()) = scale.size();
    const Tensor folded = astype(widened(weight()) * reshape(scale, shape), weight().dtype());
    return {reapply(node, {input_of(node, 0), folded}),
            bias.defined() ? widened(bias) * scale : bias};
  }

  [[nodiscard]] Layer shifted(const Tensor& shift) const {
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
    if (!is_floating(x.dtype()) || !has_ranks(x) || fixed_.contains(x)) return {};
    const std::optional<Layer> layer = as_layer(x, original);
    if (!layer) return {};
    // Anything else that uses the value must get it unscaled.
    if (has_one_use(original)) open_.emplace(&original.node(), *layer);
    // A layer whose bias is already added in this very way needs no new node.
    const bool is_unchanged = is_op(x, add_op) && same_node(input_of(x, 0), layer->node) &&
                              same_node(input_of(x, 1), layer->bias);
    return is_unchanged ? Tensor() : layer->value();
  }

 private:
  [[nodiscard]] bool has_one_use(const Tensor& original) const {
    return uses_.at(&original.node()) == 1;
  }

  std::optional<Layer> as_layer(const Tensor& x, const Tensor& original) {
    if (is_op(x, convolution_op) || (is_op(x, matmul_op) && input_of(x, 1).ndim() == 2)) {
      Layer layer{x};
      if (fixed_.contains(layer.weight()) && layer.weight().size() > 0) return layer;
    }
    const bool commutes = is_op(x, add_op) || is_op(x, multiply_op);
    if (!commutes && !is_op(x, batch_norm_op)) return std::nullopt;
    for (std::size_t i = 0; i < (commutes ? 2 : 1); ++i) {
      const auto open = open_.find(&input_of(original, i).node());
      if (open == open_.end()) continue;
      const Layer& layer = open->second;
      if (!commutes) return normalized(layer, x);
      // A float32 operand would lose precision if it were folded into half-precision weights.
      const Tensor& other = input_of(x, 1 - i);
      if (!fits(layer, other) || other.dtype() != x.dtype()) continue;
      if (is_op(x, add_op)) return shifted(layer, other);
      return scaled(layer, other, has_one_use(original) && summands_.contains(&original.node()));
    }
    return std::nullopt;
  }

  bool fits(const Layer& layer, const Tensor& x) {
    return fixed_.contains(x) && has_static_shape(x) && layer.is_per_channel(x);
  }

  std::optional<Layer> shifted(const Layer& layer, const Tensor& shift) {
    if (!layer.bias.defined()) return layer.shifted(shift);
    const Layer result = layer.shifted(shift);
    return provided(result, "shift", {}, [&] { return keeps_bias(result); });
  }

  std::optional<Layer> scaled(const Layer& layer, const Tensor& scale, bool is_summand) {
    const Layer result = layer.scaled(scale);
    const auto is_safe = [&] {
      const Tensor condition =
          logical_and(logical_and(keeps_weights(layer, scale), keeps_bias(result)),
                      keeps_least_weights(layer, scale));
      // A scale that is not positive changes the sign of a zero, which only a later sum hides.
      return is_summand ? condition : logical_and(condition, all(scale.to(Device()) > 0));
    };
    return provided(result, is_summand ? "scale of a summand" : "scale", {layer.weight(), scale},
                    is_safe);
  }

  std::optional<Layer> normalized(const Layer& layer, const Tensor& batch_norm) {
    const Affine affine = affine_form(Call(batch_norm));
    const Tensor scale = per_channel(affine.scale, batch_norm.ndim());
    const Tensor shift = per_channel(affine.shift, batch_norm.ndim());
    if (!fits(layer, scale) || !fits(layer, shift)) return std::nullopt;
    const Layer result = layer.scaled(scale).shifted(shift);
    return provided(result, "batch norm", {layer.weight(), scale},
                    [&] { return logical_and(keeps_weights(layer, scale), keeps_bias(result)); });
  }

  /// `result`, if `condition` holds. That is about its bias, and about `subjects`.
  std::optional<Layer> provided(const Layer& result, std::string_view folded, Tensors subjects,
                                const std::function<Tensor()>& condition) {
    if (result.bias.defined()) subjects.push_back(result.bias);
    const std::string question = fmt::format("{} in {}", folded, to_string(stored_dtype(result)));
    return assumptions_.holds(question, subjects, condition) ? std::optional(result) : std::nullopt;
  }

  /// The dtype in which a back end may store the weights.
  [[nodiscard]] DType stored_dtype(const Layer& layer) const {
    return layer.node.dtype() == DType::float32 ? precision_ : layer.node.dtype();
  }

  /// For each channel: whether size · |scale| is `bound` or more, or else is truly zero.
  static Tensor is_at_least(const Tensor& size, const Tensor& scale, double bound) {
    const Tensor factor = flatten(magnitudes(scale));
    return logical_or(size * factor >= bound, minimum(size, factor) == 0);
  }

  /// Whether no scaled weight overflows, and each channel's significant weights stay precise.
  [[nodiscard]] Tensor keeps_weights(const Layer& layer, const Tensor& scale) const {
    // A weight is significant if it is within this factor of its channel's largest.
    constexpr double spread = 8;
    const DType dtype = stored_dtype(layer);
    const Tensor most = max(magnitudes(layer.weight()), layer.summed_axes());
    return all(logical_and(most * flatten(magnitudes(scale)) <= largest_finite(dtype),
                           is_at_least(most, scale, spread * smallest_normal(dtype))));
  }

  /// Whether no scaled weight underflows. An input may be huge exactly where a weight is tiny.
  static Tensor keeps_least_weights(const Layer& layer, const Tensor& scale) {
    const Tensor sizes = magnitudes(layer.weight());
    const Tensor least =
        min(where(sizes == 0, std::numeric_limits<double>::infinity(), sizes), layer.summed_axes());
    return all(is_at_least(least, scale, smallest_normal(layer.node.dtype())));
  }

  [[nodiscard]] Tensor keeps_bias(const Layer& folded) const {
    if (!folded.bias.defined()) return scalar_tensor(true, DType::bool_);
    return all(magnitudes(folded.bias) <= largest_finite(stored_dtype(folded)));
  }

  NodeMap<int> uses_;
  std::unordered_set<const Node*> summands_;
  FixedNodes& fixed_;
  Assumptions& assumptions_;
  DType precision_;
  /// Keyed by original node: the layers into which their only user may still be folded.
  NodeMap<Layer> open_;
};

}  // namespace

Dag fold_scales(const Dag& graph, FixedNodes& fixed, Assumptions& assumptions, DType precision) {
  return rewrite(graph, Folder(graph, fixed, assumptions, precision));
}

}  // namespace plait
