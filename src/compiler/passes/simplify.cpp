#include <algorithm>
#include <cmath>
#include <ranges>

#include "compiler/passes/passes.hpp"
#include "compiler/passes/pattern.hpp"
#include "compiler/target.hpp"
#include "core/tensor/convert.hpp"
#include "ops/network/grouped_attention.hpp"
#include "ops/records.hpp"
#include "ops/recurrent/recurrence.hpp"
#include "plait/elementwise.hpp"
#include "plait/functional.hpp"
#include "plait/manipulation.hpp"

namespace plait {
namespace {

/// If `x` is an identity, returns the input that it passes on.
Tensor passed_through(const Tensor& x) {
  // Values are immutable, and a Plan has one device.
  if (x.node().op->view == same_layout || is_op(x, copy_op)) return input_of(x, 0);

  const auto is_neutral = [&](std::size_t i, double number) {
    const Tensor& other = input_of(x, 1 - i);
    const std::optional<double> found = number_in(input_of(x, i));
    return found == number && other.shape() == x.shape() && other.dtype() == x.dtype() &&
           (!is_floating(x.dtype()) || std::signbit(*found) == std::signbit(number));
  };
  if ((is_op(x, multiply_op) || is_op(x, divide_op)) && is_neutral(1, 1)) return input_of(x, 0);
  if (is_op(x, multiply_op) && is_neutral(0, 1)) return input_of(x, 1);
  if (is_op(x, subtract_op) && is_neutral(1, 0)) return input_of(x, 0);
  // Adding +0 would turn -0 into +0.
  if (is_op(x, add_op) && is_neutral(1, -0.0)) return input_of(x, 0);
  if (is_op(x, add_op) && is_neutral(0, -0.0)) return input_of(x, 1);
  return {};
}

/// Rewrites reshape(permute(reshape(x))), where the outer reshape only splits axes, to split first
/// and permute afterwards. PyTorch merges the batch and the heads only to move them, and that merge
/// would take a copy.
Tensor split_before_permuting(const Tensor& x) {
  const Tensor& permuted = input_of(x, 0);
  if (!is_op(permuted, permute_op) || !is_op(input_of(permuted, 0), reshape_op)) return {};
  const Shape axes = permutation_of(permuted);
  // For each axis of the permutation's input, the axes of x that it becomes.
  std::vector<Shape> parts(axes.size());
  int next = 0;
  for (int i = 0; i < permuted.ndim(); ++i) {
    std::int64_t size = 1;
    while (next < x.ndim() && (size < permuted.shape(i) || x.shape(next) == 1)) {
      parts[axes[i]].push_back(next);
      size *= x.shape(next++);
    }
    if (size != permuted.shape(i)) return {};
  }
  if (x.ndim() <= permuted.ndim()) return {};
  Shape shape;
  Shape order(x.ndim());
  for (const std::int64_t axis : std::views::join(parts)) {
    order[axis] = std::ssize(shape);
    shape.push_back(x.shape(static_cast<int>(axis)));
  }
  return permute_dims(reshape(input_of(input_of(permuted, 0), 0), shape), order);
}

/// If a reshape splits the rows of a linear layer, and they were merged only for that layer,
/// applies the layer to the unmerged rows instead. Merging permuted axes would take a copy.
Tensor unmerged_rows(const Tensor& x, const Tensor& original,
                     const std::function<bool(const Tensor&)>& has_one_use) {
  const bool biased = is_op(input_of(x, 0), add_op);
  const auto product_in = [&](const Tensor& y) { return biased ? input_of(y, 0) : y; };
  const Tensor& layer = input_of(x, 0);
  const Tensor product = product_in(layer);
  if (!is_op(product, matmul_op) || product.ndim() != 2 || product.shape() != layer.shape() ||
      x.ndim() < 3 || x.shape(-1) != product.shape(1) || !is_op(input_of(product, 0), reshape_op) ||
      (biased && input_of(layer, 1).ndim() > 1))
    return {};
  const Tensor& source = input_of(input_of(product, 0), 0);
  const Tensor& old_layer = input_of(original, 0);
  if (!is_op(source, permute_op) || old_layer.node().op != layer.node().op ||
      !has_one_use(old_layer) || !has_one_use(product_in(old_layer)))
    return {};
  Shape shape = x.shape();
  shape.back() = input_of(product, 0).shape(1);
  const Tensor y = matmul(reshape(source, shape), input_of(product, 1));
  return biased ? y + input_of(layer, 1) : y;
}

/// A large reduction over the batch and other axes has few results, which leaves most threads idle.
/// So each sample is reduced first, unless the device splits reductions by itself.
Tensor split_by_sample(const Tensor& x) {
  constexpr std::int64_t least_elements = 1 << 15;
  if (!is_op(x, reduce_op) || is_half(x.dtype()) ||
      target_of(x.device()).limits().splits_reductions)
    return {};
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

/// If x is [batch, heads, length, size], and repeats each head of another tensor, returns that one.
Tensor distinct_heads(const Tensor& x) {
  if (!is_op(x, reshape_op) || !is_op(input_of(x, 0), broadcast_op)) return {};
  const Shape& repeated = input_of(x, 0).shape();
  const Tensor& source = input_of(input_of(x, 0), 0);
  if (repeated.size() != 5) return {};
  const std::int64_t heads = repeated[1];
  if (repeated != Shape{x.shape(0), heads, x.shape(1) / heads, x.shape(2), x.shape(3)} ||
      source.shape() != Shape{x.shape(0), heads, 1, x.shape(2), x.shape(3)})
    return {};
  const Tensor& unexpanded = is_op(source, reshape_op) ? input_of(source, 0) : source;
  return reshape(unexpanded, {x.shape(0), heads, x.shape(2), x.shape(3)});
}

/// Lets attention read grouped keys and values in place, instead of copies with repeated heads.
Tensor with_heads_shared(const Tensor& x) {
  if (!is_op(x, attention_op) || Call(x).has("group")) return {};
  Tensors inputs = x.node().inputs;
  for (const std::size_t i : {1, 2}) inputs[i] = distinct_heads(inputs[i]);
  if (!inputs[1].defined() || !inputs[2].defined() || inputs[1].shape(1) != inputs[2].shape(1))
    return {};
  Attributes attributes = x.node().attributes;
  attributes.emplace_back("group", x.shape(1) / inputs[1].shape(1));
  return apply(attention_op, std::move(inputs), std::move(attributes));
}

/// Lets attention skip the keys that lengths, a window or the causal order hide, with no mask.
Tensor with_key_bounds(const Tensor& x) {
  if (!is_op(x, grouped_attention_op) || !needs_lengths(Call(x))) return {};
  return as_bounded_attention(input_of(x, 0), input_of(x, 1), input_of(x, 2),
                              grouped_options_of(Call(x)));
}

Tensor with_projection_apart(const Tensor& x) {
  return is_recurrence(x) ? with_sequence_projected(Call(x)) : Tensor();
}

Tensor merged_permutations(const Tensor& x) {
  if (!is_op(x, permute_op) || !is_op(input_of(x, 0), permute_op)) return {};
  const Shape inner = permutation_of(input_of(x, 0));
  Shape axes = permutation_of(x);
  for (std::int64_t& axis : axes) axis = inner[axis];
  const Tensor& source = input_of(input_of(x, 0), 0);
  return std::ranges::is_sorted(axes) ? source : permute_dims(source, axes);
}

/// A leaky ReLU with a slope between 0 and 1 needs no mask.
Tensor leak_by_maximum(const Tensor& x) {
  if (!is_op(x, where_op) || !is_op(input_of(x, 0), less_op)) return {};
  const Tensor& test = input_of(x, 0);
  const bool tests_positive = number_in(input_of(test, 0)) == 0.0;
  const Tensor& value = input_of(x, tests_positive ? 1 : 2);
  const Tensor& leak = input_of(x, tests_positive ? 2 : 1);
  const auto [base, slope] = unscale(leak);
  return is_floating(x.dtype()) && slope > 0 && slope < 1 && same_node(base, value) &&
                 same_node(input_of(test, tests_positive ? 1 : 0), value) &&
                 number_in(input_of(test, tests_positive ? 0 : 1)) == 0.0 &&
                 value.shape() == x.shape()
             ? maximum(value, leak)
             : Tensor();
}

/// Each gets the result of those before it.
constexpr std::array faster_forms{merged_permutations,  leak_by_maximum, with_padding_folded,
                                  split_by_columns,     fused_rotation,  rolled_by_gather,
                                  merged_gathers,       with_key_bounds, with_heads_shared,
                                  with_projection_apart};

/// Whether x is a constant that each layer may have made for itself, such as a range of positions.
bool is_small_table(const Tensor& x) {
  constexpr std::int64_t most_positions = 1 << 14;
  return x.node().has_data() && !x.is_gpu() && x.is_contiguous() &&
         x.size() <= (x.dtype() == DType::int64 ? most_positions : most_setting_elements);
}

/// A key that is equal for nodes that compute the same value from their first `inputs` inputs.
std::string signature_of(const Node& node, std::size_t inputs) {
  Key key;
  key << node.op << node.attributes;
  for (const Tensor& input : std::span(node.inputs).first(inputs)) {
    const std::optional<Scalar> number = uniform_value(input);
    const bool is_table = !number && is_small_table(input);
    key << number.has_value() << is_table;
    if (number) {
      key << input.dtype() << input.shape();
      with_wide_type(input.dtype(), [&]<class T>(T) { key << number->as<T>(); });
    } else if (is_table) {
      key << input.dtype() << input.shape()
          << std::string_view(static_cast<const char*>(input.data()),
                              byte_size(input.dtype(), input.size()));
    } else {
      key << input.node().id;
    }
  }
  return key.str();
}

}  // namespace

Dag simplify(const Dag& graph) {
  std::unordered_map<std::string, Tensor> seen;
  bool has_convolution = false;
  // Few graphs need these.
  std::optional<NodeMap<int>> uses;
  const auto has_one_use = [&](const Tensor& x) {
    if (!uses) uses = count_uses(graph);
    return uses->at(&x.node()) == 1;
  };
  return rewrite(graph, [&](Tensor x, const Tensor& original) -> Tensor {
    // Convolutions make images channels-last.
    has_convolution |= is_op(x, convolution_op) || is_op(x, convolution_input_gradient_op);
    if (x.size() == 0) return allocate_tensor(x.shape(), x.dtype());
    if (Tensor source = passed_through(x); source.defined()) return source;
    // The first of two reshapes might take a copy that the second does not need.
    if (is_op(x, reshape_op) && is_op(input_of(x, 0), reshape_op)) {
      x = reshape(input_of(input_of(x, 0), 0), x.shape());
      if (!is_op(x, reshape_op)) return x;
    }
    if (is_op(x, reshape_op)) {
      Tensor direct = split_before_permuting(x);
      if (!direct.defined()) direct = unmerged_rows(x, original, has_one_use);
      if (direct.defined()) x = std::move(direct);
      if (x.node().op == nullptr) return x;
    }
    for (const auto faster_form : faster_forms) {
      if (Tensor direct = faster_form(x); direct.defined()) x = std::move(direct);
      if (x.node().op == nullptr) return x;
    }
    if (Tensor direct = has_convolution ? in_any_layout(x) : Tensor(); direct.defined())
      x = std::move(direct);
    const auto [known, is_new] =
        seen.try_emplace(signature_of(x.node(), x.node().inputs.size()), x);
    if (is_new && is_op(x, concat_op)) {
      // A concat that appends one part to an earlier concat can share its memory.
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
