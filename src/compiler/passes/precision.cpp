#include "compiler/passes/precision.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/tensor/convert.hpp"
#include "ops/control/exchange.hpp"
#include "ops/network/attention.hpp"
#include "ops/quantization/integer.hpp"
#include "ops/records.hpp"

namespace plait {
namespace {

struct NodeSet {
  void add(const Tensor& x) { nodes.insert(&x.node()); }
  void add_inputs_of(const Tensor& x) {
    for (const Tensor& input : x.node().inputs) add(input);
  }
  [[nodiscard]] bool has(const Tensor& x) const { return nodes.contains(&x.node()); }
  [[nodiscard]] bool has_an_input_of(const Tensor& x) const {
    return std::ranges::any_of(x.node().inputs, [this](const Tensor& y) { return has(y); });
  }

  std::unordered_set<const Node*> nodes;
};

bool is_view(const Tensor& x) { return x.node().op->view != nullptr; }

/// Whether a small relative error in the op's input can change its result completely.
bool needs_full_precision(const Tensor& x) {
  static constexpr auto names = std::to_array<std::string_view>(
      {"sin", "cos", "tan", "floor", "ceil", "trunc", "round", "fmod", "remainder", "floor_divide",
       "trunc_divide", "bitcast", "argsort", "topk"});
  if (is_op(x, astype_op)) return is_integer(x.dtype());
  // argmax finds its index by comparing with the maximum.
  if (is_op(x, equal_op)) return !uniform_value(input_of(x, 0)) && !uniform_value(input_of(x, 1));
  return std::ranges::count(names, x.node().op->name) > 0;
}

/// A matmul over so few terms transforms coordinates, and would gain nothing from half precision.
bool is_thin(const Tensor& x) {
  constexpr std::int64_t homogeneous_coordinates = 4;
  return is_op(x, matmul_op) && input_of(x, 0).shape(-1) <= homogeneous_coordinates;
}

/// Half precision represents 8-bit integers, such as pixels, exactly.
bool is_cast_of_wide_integers(const Tensor& x) {
  return is_op(x, astype_op) && is_integer(input_of(x, 0).dtype()) &&
         bit_width(input_of(x, 0).dtype()) > 8;
}

class Analysis {
 public:
  Analysis(const Dag& graph, FixedNodes& fixed, ClaimedNodes& claimed)
      : graph_(graph), fixed_(fixed), claimed_(claimed), nodes_(fixed.ops_to_run(graph.roots())) {}

  std::unordered_set<const Node*> run() && {
    find_sensitive_values();
    follow_heavy_ops();
    narrow_operands();
    return std::move(activations_.nodes);
  }

 private:
  bool is_heavy(const Tensor& x) {
    static constexpr std::array ops{&matmul_op, &convolution_op, &convolution_input_gradient_op,
                                    &convolution_weight_gradient_op, &block_product_op};
    return (std::ranges::count(ops, x.node().op) > 0 || is_attention(x)) && claimed_.contains(x);
  }

  /// A device may claim an op in half precision only.
  bool must_be_narrowed(const Tensor& x) {
    return claimed_.contains(x) && !claimed_.target().claims(Call(x), DType::float32);
  }

  void find_sensitive_values() {
    for (const Tensor& x : std::views::reverse(nodes_)) {
      const bool propagates =
          sensitive_.has(x) && is_floating(x.dtype()) && (!is_heavy(x) || is_thin(x));
      if (propagates || needs_full_precision(x)) sensitive_.add_inputs_of(x);
      if (is_op(x, exp_op) || is_op(x, softmax_op) ||
          (scores_.has(x) && (x.node().op->is_scalar() || is_view(x))))
        scores_.add_inputs_of(x);
      // Data sent between ranks stays in float32, and so do the buckets that it is packed in.
      if (is_op(x, exchange_op)) exchanged_.add(x);
      if (is_op(x, exchange_op) || (exchanged_.has(x) && x.node().op->is_scalar()))
        exchanged_.add_inputs_of(x);
    }
  }

  void follow_heavy_ops() {
    const auto state = graph_.assigned_values();
    // Values that depend on an activation, and values that depend only on integers and constants.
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
      if (!is_heavy(x)) {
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

  /// A heavy op reads its operands in half precision, so they may as well be stored that way.
  void narrow_operands() {
    NodeSet operands;
    NodeSet needed_in_full;
    for (const Tensor& root : graph_.roots()) needed_in_full.add(root);
    for (const Tensor& x : std::views::reverse(nodes_)) {
      const bool is_activation = activations_.has(x);
      if (is_view(x) && needed_in_full.has(x)) needed_in_full.add_inputs_of(x);
      if (!is_view(x) && !is_activation) needed_in_full.add_inputs_of(x);
      if (is_view(x) ? operands.has(x) : is_activation && is_heavy(x)) operands.add_inputs_of(x);
      if (is_attention(x)) {
        const Tensor mask = AttentionInputs(Call(x)).mask;
        if (mask.defined() && !only_hides(mask)) needed_in_full.add(mask);
      }
      if (operands.has(x) && !needed_in_full.has(x) && !exchanged_.has(x) && !is_heavy(x))
        activations_.add(x);
    }
  }

  /// Whether a mask only selects between two numbers that half precision can represent. Any other
  /// mask may hold distances between positions, or fill values that decide the result of a row
  /// whose keys are all hidden.
  [[nodiscard]] bool only_hides(Tensor mask) const {
    while (mask.node().is_recorded() && is_view(mask)) mask = Tensor(input_of(mask, 0));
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
  Tensors nodes_;
  /// Values that lead to an op that needs_full_precision().
  NodeSet sensitive_;
  /// Values that lead to a softmax through element-wise ops.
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
