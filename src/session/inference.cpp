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

bool is_setting(const Tensor& x) {
  return x.node().has_data() && x.size() <= most_setting_elements;
}

/// What a trial may know of a value.
Tensor sketch_of(const Tensor& value) {
  return map_tensors(
      value, [](const Tensor& x) { return is_setting(x) ? x : make_placeholder(x.node().type); });
}

Tensor stand_in(const Tensor& x) {
  return sketch_of(is_symbol(x) && symbol_of(x).known.defined() ? symbol_of(x).known : x);
}

/// For an op whose result has the sizes that one of its inputs will hold.
std::optional<Shape> stated_shape(const Node& node) {
  if (node.op != &reshape_op && node.op != &broadcast_op && node.op != &random_op) return {};
  const auto shape = std::ranges::find(node.attributes, "shape", &Attribute::name);
  const auto* pending = std::get_if<Pending>(&shape->value);
  return pending != nullptr ? partly_known(node.inputs[pending->input]) : std::nullopt;
}

/// By node and depth. Through concats, the paths to a node multiply.
using Findings = std::map<std::pair<const Node*, int>, Tensor>;

/// As partly_known(), in the shape of `sizes`, which is static.
Tensor with_unknowns(const Tensor& sizes, int depth, Findings& findings) {
  const Node& node = sizes.node();
  if (const Tensor known = known_value(sizes); known.defined()) return known;
  if (node.op == nullptr)
    return broadcast_to(scalar_tensor(unknown_dim, DType::int64), sizes.shape());
  if (node.op == &shape_of_op && node.inputs[0].node().type.ranked)
    return tensor(node.inputs[0].shape(), sizes.shape(), {.device = Device()});

  // These only move sizes about, so they can move the unknown ones too.
  const bool picks = node.op->name == "take" || node.op->name == "slice";
  const bool moves =
      picks || (node.op->view != nullptr && node.op != &bitcast_op) || node.op == &concat_op ||
      (node.op == &astype_op && bit_width(sizes.dtype()) >= 32 && !is_unsigned(sizes.dtype())) ||
      node.op->name == "squeeze" || node.op->name == "expand_dims";
  Tensors inputs;
  for (const Tensor& input : node.inputs) {
    const bool is_moved = inputs.empty() || node.op == &concat_op;
    if (!moves || depth == 0 || !input.node().type.is_static() || !is_integer(input.dtype()) ||
        is_unsigned(input.dtype()) || input.size() > most_setting_elements)
      break;
    Tensor& found = findings[{&input.node(), depth}];
    if (is_moved && !found.defined()) found = with_unknowns(input, depth - 1, findings);
    const Tensor value = is_moved ? found : known_value(input);
    if (value.defined()) inputs.push_back(value);
  }
  if (!inputs.empty() && inputs.size() == node.inputs.size()) return reapply(sizes, inputs);
  return broadcast_to(scalar_tensor(unknown_dim, DType::int64), sizes.shape());
}

}  // namespace

Tensor known_value(const Tensor& x) {
  const Tensor value = is_symbol(x) ? symbol_of(x).known : x;
  return value.defined() && value.node().has_data() ? value : Tensor();
}

std::optional<Shape> partly_known(const Tensor& sizes) {
  // Shapes are put together in a few steps.
  constexpr int deepest = 12;
  if (!sizes.node().type.is_static() || sizes.size() > most_setting_elements) return {};
  const Trace trial(Trace::Mode::deferred);
  Findings findings;
  Shape shape = with_unknowns(sizes, deepest, findings).to_vector<std::int64_t>();
  for (std::int64_t& size : shape) size = std::max(size, unknown_dim);
  return shape;
}

Tensor infer(const Tensor& x) {
  Node& node = x.node();
  if (node.op->effectful) return {};
  Tensors inputs;
  std::ranges::transform(node.inputs, std::back_inserter(inputs), stand_in);
  const bool may_be_known = node.op == &shape_of_op || std::ranges::all_of(inputs, is_setting);
  if (node.type.is_static() &&
      (x.size() > most_setting_elements || !(may_be_known || is_integer(x.dtype()))))
    return {};

  const Trace trial(Trace::Mode::deferred);
  const NoGrad no_grad;
  const DeviceScope constants_on{Device()};
  const Tensor result = apply(*node.op, std::move(inputs), node.attributes);
  if (result.node().type.ranked) {
    node.type = result.node().type;
  } else if (const std::optional<Shape> shape = stated_shape(node)) {
    element_count(*shape);
    node.type = {x.dtype(), *shape};
  } else if (node.op == &shape_of_op) {
    node.type = {x.dtype(), {unknown_dim}};
  }
  if (is_setting(result) || is_listed(result)) return sketch_of(result);

  // One size of a shape may be known although others are not.
  const std::optional<Shape> sizes = is_integer(x.dtype()) ? partly_known(x) : std::nullopt;
  if (!sizes || std::ranges::count(*sizes, unknown_dim) > 0) return {};
  return tensor(*sizes, x.shape(), {.dtype = x.dtype()});
}

}  // namespace plait
