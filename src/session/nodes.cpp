// Inputs, constants, groups, random numbers, prints and checks.
#include <algorithm>

#include "core/graph/identity.hpp"
#include "model/specs.hpp"
#include "ops/support.hpp"
#include "plait/autograd.hpp"
#include "plait/random.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"

namespace plait {
namespace {

Type declared_type(DType dtype, const std::optional<Shape>& shape) {
  if (shape && std::ranges::any_of(*shape, [](std::int64_t size) { return size < unknown_dim; }))
    fail("placeholder: a size cannot be negative");
  return {dtype, shape.value_or(Shape()), shape.has_value()};
}

Tensor add_node(const Op& op, const Tensors& inputs, const Type& type, std::string_view name,
                Attributes attributes = {}) {
  return GraphState::for_nodes(inputs).state().add(op, inputs, type, std::move(attributes), name);
}

}  // namespace

const Op placeholder_op{.name = "placeholder"};
const Op constant_op{.name = "constant"};
const Op default_op{.name = "placeholder_with_default"};
const Op unsupported_op{.name = "unsupported"};
const Op group_op{.name = "group"};
const Op barrier_op{.name = "group"};
const Op print_op{.name = "print"};
const Op assert_op{.name = "assert"};

bool has_value(const Tensor& node) {
  const std::array without{&group_op, &barrier_op, &noop_initializer_op, &print_op, &assert_op};
  return std::ranges::count(without, node.node().op) == 0;
}

bool is_source(const Node& node) {
  return node.op == &placeholder_op || node.op == &variable_op || node.op == &loop_value_op;
}

Tensor placeholder(DType dtype, const std::optional<Shape>& shape, std::string_view name) {
  return add_node(placeholder_op, {}, declared_type(dtype, shape), name);
}

Tensor placeholder_with_default(const Tensor& fallback, const std::optional<Shape>& shape,
                                std::string_view name) {
  if (shape && static_shape(fallback) && !merged(*shape, fallback.shape())) {
    fail("placeholder_with_default: the default is {}, which does not fit {}",
         to_string(fallback.shape()), to_string(*shape));
  }
  return add_node(default_op, {fallback}, declared_type(fallback.dtype(), shape), name);
}

Tensor constant(const Tensor& value, std::string_view name) {
  if (is_node(value)) fail("constant: \"{}\" is a node, and has no elements yet", name_of(value));
  const Tensor elements = [&] {
    const NoGrad no_grad;
    return value.detach();
  }();
  Tensor node = add_node(constant_op, {elements}, value.node().type, name);
  symbol_of(node).known = node.node().inputs[0];
  return node;
}

Tensor identity(const Tensor& x, std::string_view name) {
  Tensor node = add_node(identity_op, {x}, x.node().type, name);
  const Tensor& input = node.node().inputs[0];
  symbol_of(node).known = is_symbol(input) ? symbol_of(input).known : input;
  return node;
}

Tensor stop_gradient(const Tensor& x, std::string_view name) {
  Tensor node = identity(x, name.empty() ? "stop_gradient" : name);
  node.node().blocks_grad = true;
  return node;
}

Tensor group(const Tensors& nodes, std::string_view name) {
  for (const Tensor& x : nodes) required_node(x, "group");
  return add_node(group_op, nodes, no_value_type, name);
}

Tensor barrier_after(const Tensors& nodes) {
  return add_node(barrier_op, nodes, no_value_type, "turn");
}

Tensor random_uniform(const Ints& shape, double low, double high, DType dtype) {
  const Graph graph = GraphState::for_nodes({shape.pending()});
  const SymbolScope in_each_run(&graph.state());
  return uniform(shape, low, high, {.dtype = dtype, .device = Device()});
}

Tensor random_normal(const Ints& shape, double mean, double std, DType dtype) {
  const Graph graph = GraphState::for_nodes({shape.pending()});
  const SymbolScope in_each_run(&graph.state());
  return normal(shape, mean, std, {.dtype = dtype, .device = Device()});
}

Tensor print(const Tensor& x, const Tensors& data, const std::string& message) {
  const Graph graph = GraphState::for_nodes(appended(data, {&x, 1}));
  const NamingScope ordered;
  Naming::current().after.push_back(
      graph.state().add(print_op, data, no_value_type, {{"message", message}}));
  Naming::current().graph = graph;
  return identity(x, "printed");
}

Tensor assert_that(const Tensor& condition, const Tensors& data, const std::string& message) {
  if (condition.dtype() != DType::bool_)
    fail("assert: the condition is {}, not bool", to_string(condition.dtype()));
  return add_node(assert_op, appended({all(condition)}, data), no_value_type, "",
                  {{"message", message}});
}

Tensor check_numerics(const Tensor& x, const std::string& message) {
  const Tensor node = is_node(x) ? x : identity(x);
  const NamingScope ordered;
  Naming::current().after.push_back(
      assert_that(isfinite(node), {},
                  fmt::format("{}{}\"{}\" has a NaN or an infinity", message,
                              message.empty() ? "" : ": ", name_of(node))));
  return identity(node, "check_numerics");
}

}  // namespace plait
