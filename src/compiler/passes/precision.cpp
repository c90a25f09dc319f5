#include "compiler/passes/precision.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/tensor/convert.hpp"
#include "ops/control/exchange.hpp"
#include "ops/network/attention.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

class NodeSet {
 public:
  void add(const Tensor& x) { nodes_.insert(&x.node()); }
  void add_inputs_of(const Tensor& x) {
    for (const Tensor& input : x.node().inputs) add(input);
  }
  [[nodiscard]] bool has(const Tensor& x) const { return nodes_.contains(&x.node()); }
  [[nodiscard]] bool has_an_input_of(const Tensor& x) const {
    return std::ranges::any_of(x.node().inputs, [this](const Tensor& y) { return has(y); });
  }
  std::unordered_set<const Node*> release() && { return std::move(nodes_); }

 private:
  std::unordered_set<const Node*> nodes_;
};

bool is_view(const Tensor& x) { return x.node().op->view != nullptr; }

/// Whether a small relative error in its input can change all of its result.
bool needs_all_digits(const Tensor& x) {
  static constexpr auto names = std::to_array<std::string_view>(
      {"sin", "cos", "tan", "floor", "ceil", "trunc", "round", "fmod", "remainder", "floor_divide",
       "trunc_divide", "bitcast", "argsort"});
  if (is_op(x, astype_op)) return is_integer(x.dtype());
  // That is how argmax finds its index.
  if (is_op(x, equal_op)) return !uniform_value(input_of(x, 0)) && !uniform_value(input_of(x, 1));
  return std::ranges::count(names, x.node().op->name) > 0;
}

/// A matmul over so few terms transforms coordinates, and would gain nothing from halves.
bool is_thin(const Tensor& product) {
  constexpr std::int64_t homogeneous_coordinates = 4;
  return is_op(product, matmul_op) && input_of(product, 0).shape(-1) <= homogeneous_coordinates;
}

/// Halves hold the integers of 8 bits, such as pixels.
bool is_cast_of_wide_integers(const Tensor& x) {
  return is_op(x, astype_op) && is_integer(input_of(x, 0).dtype()) &&
         bit_width(input_of(x, 0).dtype()) > 8;
}

class Analysis {
 public:
  Analysis(const Dag& graph, FixedNodes& fixed, ClaimedNodes& claimed)
      : graph_(graph), fixed_(fixed), claimed_(claimed), nodes_(topological_order(graph.roots())) {
    std::erase_if(nodes_,
                  [&](const Tensor& x) { return x.node().op == nullptr || fixed.contains(x); });
  }

  std::unordered_set<const Node*> run() && {
    find_sensitive_values();
    follow_products();
    narrow_operands();
    return std::move(activations_).release();
  }

 private:
  bool is_product(const Tensor& x) {
    static constexpr std::array ops{&matmul_op, &convolution_op, &convolution_input_gradient_op,
                                    &convolution_weight_gradient_op};
    return (std::ranges::count(ops, x.node().op) > 0 || is_attention(x)) && claimed_.contains(x);
  }

  /// A device may take an op in halves only.
  bool must_be_narrowed(const Tensor& x) {
    return claimed_.contains(x) && !claimed_.target().claims(Call(x), DType::float32);
  }

  void find_sensitive_values() {
    for (const Tensor& x : std::views::reverse(nodes_)) {
      const bool hands_on =
          sensitive_.has(x) && is_floating(x.dtype()) && (!is_product(x) || is_thin(x));
      if (hands_on || needs_all_digits(x)) sensitive_.add_inputs_of(x);
      if (is_op(x, exp_op) || is_op(x, softmax_op) ||
          (scores_.has(x) && (x.node().op->is_scalar() || is_view(x))))
        scores_.add_inputs_of(x);
      // What passes between ranks keeps its precision, and so do the buckets that it is packed in.
      if (is_op(x, exchange_op)) exchanged_.add(x);
      if (is_op(x, exchange_op) || (exchanged_.has(x) && x.node().op->is_scalar()))
        exchanged_.add_inputs_of(x);
    }
  }

  void follow_products() {
    const auto state = graph_.assigned_values();
    // What depends on an activation, and what depends on integers and constants alone.
    NodeSet rounded;
    NodeSet positions;
    const auto follows_an_activation = [&](const Tensor& x) {
      const auto passes_on = [&](const Tensor& input) {
        return activations_.has(input) && !state.contains(&input.node()) &&
               (is_view(x) || claimed_.contains(x) || input.size() <= x.size());
      };
      const auto is_updated = [&](const Tensor& input) {
        return input.node().is_reading() && input.size() == x.size() && !fixed_.contains(input);
      };
      const Tensors& inputs = x.node().inputs;
      return std::ranges::any_of(inputs, passes_on) && std::ranges::none_of(inputs, is_updated);
    };
    const auto is_masked_scores = [&](const Tensor& x) {
      const auto is_mask = [&](const Tensor& term) {
        return term.ndim() > 1 && !rounded.has(term) && !only_hides(term);
      };
      return scores_.has(x) && is_op(x, add_op) && std::ranges::any_of(x.node().inputs, is_mask);
    };
    const auto is_position = [&](const Tensor& x) {
      return positions.has(x) || fixed_.contains(x);
    };

    for (const Tensor& x : nodes_) {
      if (x.dtype() != DType::float32 || is_op(x, exchange_op)) continue;
      bool narrowed = false;
      if (!is_product(x)) {
        narrowed = !sensitive_.has(x) && !exchanged_.has(x) && !is_masked_scores(x) &&
                   follows_an_activation(x);
        if (is_cast_of_wide_integers(x) || std::ranges::all_of(x.node().inputs, is_position))
          positions.add(x);
      } else if (rounded.has_an_input_of(x)) {
        narrowed = !(sensitive_.has(x) && is_thin(x));
      } else {
        narrowed = !sensitive_.has(x) && !is_thin(x) && !positions.has_an_input_of(x);
      }
      if (narrowed || must_be_narrowed(x)) activations_.add(x);
      if (activations_.has(x) || rounded.has_an_input_of(x)) rounded.add(x);
    }
  }

  /// A product reads its operands as halves, so they may as well be stored so.
  void narrow_operands() {
    NodeSet operands;
    NodeSet needed_in_full;
    for (const Tensor& root : graph_.roots()) needed_in_full.add(root);
    for (const Tensor& x : std::views::reverse(nodes_)) {
      const bool is_activation = activations_.has(x);
      if (is_view(x) && needed_in_full.has(x)) needed_in_full.add_inputs_of(x);
      if (!is_view(x) && !is_activation) needed_in_full.add_inputs_of(x);
      if (is_view(x) ? operands.has(x) : is_activation && is_product(x)) operands.add_inputs_of(x);
      if (is_attention(x)) {
        const Tensor mask = AttentionInputs(Call(x)).mask;
        if (mask.defined() && !only_hides(mask)) needed_in_full.add(mask);
      }
      if (operands.has(x) && !needed_in_full.has(x) && !exchanged_.has(x) && !is_product(x))
        activations_.add(x);
    }
  }

  /// Whether a mask chooses between two numbers within the range of halves. Any other may
  /// hold distances between positions, or fills that decide a row whose keys are all hidden.
  [[nodiscard]] bool only_hides(Tensor mask) const {
    while (!mask.node().has_data() && mask.node().op != nullptr && is_view(mask))
      mask = Tensor(input_of(mask, 0));
    const auto is_in_range = [&](const Tensor& x) {
      const std::optional<Scalar> number = uniform_value(x);
      return number &&
             (claimed_.precision() == DType::bfloat16 || std::isinf(number->as<double>()) ||
              std::abs(number->as<double>()) <= largest_finite(DType::float16));
    };
    return is_op(mask, where_op) && is_in_range(input_of(mask, 1)) &&
           is_in_range(input_of(mask, 2));
  }

  const Dag& graph_;
  FixedNodes& fixed_;
  ClaimedNodes& claimed_;
  /// Those that are computed in each run.
  Tensors nodes_;
  /// What leads to an op that needs_all_digits().
  NodeSet sensitive_;
  /// What leads to a softmax element by element.
  NodeSet scores_;
  NodeSet exchanged_;
  NodeSet activations_;
};

}  // namespace

std::unordered_set<const Node*> find_activations(const Dag& graph, FixedNodes& fixed,
                                                 ClaimedNodes& claimed) {
  return Analysis(graph, fixed, claimed).run();
}

}  // namespace plait
