// The variables of a graph, and the nodes that assign them.
#include <cmath>

#include "model/specs.hpp"
#include "ops/elementwise/scalar_row.hpp"
#include "plait/autograd.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"

namespace plait {
namespace {

using Index = GraphState::Index;

/// The last axis counts the outputs, and the one before it the inputs, as in `x @ w`.
Tensor glorot_uniform(const Shape& shape, DType dtype) {
  if (!is_floating(dtype) || element_count(shape) == 0) return zeros(shape, {dtype, Device()});
  const auto count = static_cast<double>(element_count(shape));
  const double fans =
      shape.size() < 2 ? 2 * count : (count / shape.back()) + (count / shape.end()[-2]);
  return random_uniform(shape, -std::sqrt(6 / fans), std::sqrt(6 / fans), dtype);
}

Tensor assignment(const Tensor& target, const TensorLike& given, Change change,
                  std::string_view name) {
  static constexpr std::array names{"assign", "assign_add", "assign_sub"};
  const std::string_view op = names[static_cast<std::size_t>(change)];
  const Graph graph = GraphState::for_nodes({target, given.tensor()});
  const Tensor node = graph.state().admit(target);
  const Tensor& variable = variable_behind(node, op);
  Tensor value = given.number() ? broadcast_to(as_tensor(given, variable.dtype()), variable.shape())
                                : graph.state().admit(given.tensor());
  if (is_floating(value.dtype()) && !is_floating(variable.dtype())) {
    fail("{}: the variable \"{}\" holds {}, and cannot take {}", op, name_of(variable),
         to_string(variable.dtype()), to_string(value.dtype()));
  }
  if (change == Change::set && static_shape(value) && !merged(value.shape(), variable.shape())) {
    fail("assign: the variable \"{}\" has the shape {}, and cannot take a value of shape {}",
         name_of(variable), to_string(variable.shape()), to_string(value.shape()));
  }
  // identity() reads the variable before the run's assignments, as any other value would be.
  if (is_op(value, variable_op)) value = identity(value);
  value = astype(value, variable.dtype());
  const NamingScope ordered;
  if (!same_node(node, variable)) Naming::current().after.push_back(node);
  return graph.state().add(assign_op, {variable, value}, variable.node().type,
                           {{"change", change}, {"initial", false}}, name.empty() ? op : name);
}

Tensor new_variable(const Tensor& initial, std::string_view name, bool trainable) {
  const Graph graph = GraphState::for_nodes({initial});
  if (!has_static_shape(initial))
    fail("Variable: the shape of its initial value \"{}\" is not known in full", name_of(initial));
  const Tensor value = is_node(initial) ? initial : initial.detach();
  Tensor variable = graph.state().add(variable_op, {}, initial.node().type, {}, name);
  register_variable(variable, trainable);
  const GraphScope unordered(graph);
  set_initializer(variable, assign(variable, value, name_of(variable) + "/initializer"));
  return variable;
}

void require_match(const Tensor& variable, const GetVariableOptions& options) {
  const Shape shape = options.shape.value_or(variable.shape());
  const DType dtype = options.dtype.value_or(variable.dtype());
  if (shape == variable.shape() && dtype == variable.dtype()) return;
  fail("get_variable: \"{}\" is {} {}, but is asked for as {} {}", name_of(variable),
       to_string(variable.dtype()), to_string(variable.shape()), to_string(dtype),
       to_string(shape));
}

}  // namespace

const Op variable_op{.name = "variable"};
const Op assign_op{.name = "assign"};
const Op noop_initializer_op{.name = "group"};

const Tensor& variable_behind(const Tensor& x, std::string_view need) {
  const Tensor* node = &x;
  while (is_op(*node, assign_op)) node = &node->node().inputs.front();
  if (is_op(*node, variable_op)) return *node;
  fail("{}: {} is not a variable of a graph", need,
       is_node(x) ? fmt::format("\"{}\"", name_of(x)) : "the tensor");
}

void register_variable(const Tensor& variable, bool trainable) {
  const Graph graph = graph_of(variable);
  graph.add_to_collection(std::string(all_variables_key), variable);
  if (trainable && is_floating(variable.dtype()))
    graph.add_to_collection(std::string(trainable_key), variable);
}

void set_initializer(const Tensor& variable, Tensor assignment) {
  const Graph graph = graph_of(variable);
  if (assignment.defined()) {
    assignment.node().attributes.back() = {"initial", true};
  } else {
    const GraphScope unordered(graph);
    assignment = graph.state().add(noop_initializer_op, {variable}, no_value_type, {},
                                   name_of(variable) + "/initializer");
  }
  assignment.node().after.clear();
  graph.state().with_index(
      [&](Index& index) { index.initializers[variable.node().id] = assignment; });
}

Tensor unscoped_variable(const Tensor& initial, const std::string& name, bool trainable) {
  const NamingScope unscoped;
  Naming::current().prefix.clear();
  return new_variable(initial, name, trainable);
}

Variable::Variable(const Tensor& initial, const VariableOptions& options)
    : Tensor(new_variable(initial, options.name, options.trainable)) {}

Tensor get_variable(std::string_view name, const GetVariableOptions& options) {
  const Graph graph = get_default_graph();
  const Reuse reuse = Naming::current().reuse;
  const std::string full = Naming::current().variable_prefix + std::string(name);
  Tensor variable =
      graph.state().with_index([&](Index& index) { return index.scoped_variables[full]; });
  if (variable.defined()) {
    if (reuse == Reuse::inherit)
      fail("get_variable: \"{}\" exists already; share it in a variable scope with reuse", full);
    require_match(variable, options);
    return variable;
  }
  if (reuse == Reuse::yes) fail("get_variable: there is no \"{}\" to reuse", full);
  if (!options.shape || element_count(*options.shape) == unknown_dim)
    fail("get_variable: the new variable \"{}\" needs a shape that is known in full", full);

  const GraphScope isolated(graph);
  Naming::current().prefix = full + '/';
  const DType dtype = options.dtype.value_or(DType::float32);
  const Tensor initial = options.initializer ? options.initializer(*options.shape, dtype)
                                             : glorot_uniform(*options.shape, dtype);
  variable = unscoped_variable(broadcast_to(astype(initial, dtype), *options.shape), full,
                               options.trainable);
  graph.state().with_index([&](Index& index) { index.scoped_variables[full] = variable; });
  return variable;
}

Tensor get_or_create_global_step() {
  const Graph graph = get_default_graph();
  if (const Tensors found = graph.get_collection("global_step"); !found.empty()) return found[0];
  Tensor step = unscoped_variable(scalar_tensor(0, DType::int64), "global_step", false);
  graph.add_to_collection("global_step", step);
  return step;
}

Tensors global_variables(std::string_view scope) {
  return get_default_graph().get_collection(all_variables_key, scope);
}

Tensors trainable_variables(std::string_view scope) {
  return get_default_graph().get_collection(trainable_key, scope);
}

Tensor initializer(const Tensor& variable) {
  const std::uint64_t id = variable_behind(variable, "initializer").node().id;
  return graph_of(variable).state().with_index([&](const Index& index) {
    const auto found = index.initializers.find(id);
    if (found == index.initializers.end())
      fail("the graph holds no initial value for the variable \"{}\"", name_of(variable));
    return found->second;
  });
}

Tensor variables_initializer(const Tensors& variables, std::string_view name) {
  Tensors initializers;
  std::ranges::transform(variables, std::back_inserter(initializers), initializer);
  return group(initializers, name.empty() ? "init" : name);
}

Tensor global_variables_initializer() { return variables_initializer(global_variables()); }

Tensor assign(const Tensor& variable, const TensorLike& value, std::string_view name) {
  return assignment(variable, value, Change::set, name);
}
Tensor assign_add(const Tensor& variable, const TensorLike& value, std::string_view name) {
  return assignment(variable, value, Change::add, name);
}
Tensor assign_sub(const Tensor& variable, const TensorLike& value, std::string_view name) {
  return assignment(variable, value, Change::subtract, name);
}

}  // namespace plait
