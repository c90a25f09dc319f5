#include "session/inference.hpp"

#include <algorithm>
#include <map>

#include "core/graph/dag.hpp"
#include "core/tensor/sequence.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "session/graph_state.hpp"

namespace plait {
namespace {

bool is_small_constant(const Tensor& x) {
  return x.node().has_data() && x.size() <= most_setting_elements;
}

/// Keeps small constants, and replaces other tensors with placeholders of their type.
Tensor abstract_value(const Tensor& value) {
  return map_tensors(value, [](const Tensor& x) {
    return is_small_constant(x) ? x : make_placeholder(x.node().type);
  });
}

Tensor abstract_input(const Tensor& x) {
  return abstract_value(is_symbol(x) && symbol_of(x).known.defined() ? symbol_of(x).known : x);
}

/// Results by node and depth, since concats multiply the number of paths to a node.
using Memo = std::map<std::pair<const Node*, int>, Tensor>;

/// Like partial_shape(), but as a tensor in the shape of `sizes`, which must be static.
Tensor fold_sizes(const Tensor& sizes, int depth, Memo& memo) {
  const Node& node = sizes.node();
  if (const Tensor known = known_value(sizes); known.defined()) return known;
  if (node.op == nullptr)
    return broadcast_to(scalar_tensor(unknown_dim, DType::int64), sizes.shape());
  if (node.op == &shape_of_op && is_ranked(node.inputs[0]))
    return tensor(node.inputs[0].shape(), sizes.shape(), {.device = Device()});

  // These ops only rearrange sizes, so they also work on unknown ones.
  const bool picks = node.op->name == "take" || node.op->name == "slice";
  const bool moves =
      picks || (node.op->view != nullptr && node.op != &bitcast_op) || node.op == &concat_op ||
      (node.op == &astype_op && bit_width(sizes.dtype()) >= 32 && !is_unsigned(sizes.dtype())) ||
      node.op->name == "squeeze" || node.op->name == "expand_dims";
  Tensors inputs;
  for (const Tensor& input : node.inputs) {
    const bool is_moved = inputs.empty() || node.op == &concat_op;
    if (!moves || depth == 0 || !has_static_shape(input) || !is_integer(input.dtype()) ||
        is_unsigned(input.dtype()) || input.size() > most_setting_elements)
      break;
    Tensor& found = memo[{&input.node(), depth}];
    if (is_moved && !found.defined()) found = fold_sizes(input, depth - 1, memo);
    const Tensor value = is_moved ? found : known_value(input);
    if (value.defined()) inputs.push_back(value);
  }
  if (!inputs.empty() && inputs.size() == node.inputs.size()) return reapply(sizes, inputs);
  return broadcast_to(scalar_tensor(unknown_dim, DType::int64), sizes.shape());
}

/// The elements of an integer vector, with `unknown_dim` for those that are not known. Nullopt if
/// not even its length is known.
std::optional<Shape> partial_shape(const Tensor& sizes) {
  // Shape computations are shallow.
  constexpr int max_depth = 12;
  if (!has_static_shape(sizes) || sizes.size() > most_setting_elements) return {};
  const Trace trace(Trace::Mode::deferred);
  Memo memo;
  Shape shape = fold_sizes(sizes, max_depth, memo).to_vector<std::int64_t>();
  for (std::int64_t& size : shape) size = std::max(size, unknown_dim);
  return shape;
}

/// The output shape of an op that takes it as an input tensor.
std::optional<Shape> shape_from_input(const Node& node) {
  if (node.op != &reshape_op && node.op != &broadcast_op && node.op != &random_op) return {};
  const auto shape = std::ranges::find(node.attributes, "shape", &Attribute::name);
  const auto* pending = std::get_if<Pending>(&shape->value);
  return pending != nullptr ? partial_shape(node.inputs[pending->input]) : std::nullopt;
}

}  // namespace

Tensor known_value(const Tensor& x) {
  const Tensor value = is_symbol(x) ? symbol_of(x).known : x;
  return value.defined() && value.node().has_data() ? value : Tensor();
}

Tensor infer(const Tensor& x) {
  Node& node = x.node();
  if (node.op->effectful) return {};
  Tensors inputs;
  std::ranges::transform(node.inputs, std::back_inserter(inputs), abstract_input);
  const bool may_be_known =
      node.op == &shape_of_op || std::ranges::all_of(inputs, is_small_constant);
  if (node.type.is_static() &&
      (x.size() > most_setting_elements || !(may_be_known || is_integer(x.dtype()))))
    return {};

  const Trace trace(Trace::Mode::deferred);
  const NoGrad no_grad;
  const DeviceScope constants_on{Device()};
  const Tensor result = apply(*node.op, std::move(inputs), node.attributes);
  if (is_ranked(result)) {
    node.type = result.node().type;
  } else if (const std::optional<Shape> shape = shape_from_input(node)) {
    element_count(*shape);
    node.type = {x.dtype(), *shape};
  } else if (node.op == &shape_of_op) {
    node.type = {x.dtype(), {unknown_dim}};
  }
  if (is_small_constant(result) || is_listed(result)) return abstract_value(result);

  // One size of a shape may be known although others are not.
  const std::optional<Shape> sizes = is_integer(x.dtype()) ? partial_shape(x) : std::nullopt;
  if (!sizes || std::ranges::count(*sizes, unknown_dim) > 0) return {};
  return tensor(*sizes, x.shape(), {.dtype = x.dtype()});
}

}  // namespace plait
