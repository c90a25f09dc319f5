#include "session/subgraphs.hpp"

#include <algorithm>
#include <limits>
#include <ranges>

#include "core/tensor/sequence.hpp"
#include "model/specs.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"

namespace plait {
namespace {

const Type sequence_type{.ranked = false, .kind = Type::Kind::sequence};

/// Recording, lowering and running all recurse into a subgraph, at a few KiB of stack for each.
constexpr int max_nesting = 256;

void require_shallow(int depth) {
  if (depth > max_nesting)
    fail("branches and loops nest more than {} deep; each pair of a case is a level", max_nesting);
}

/// Counts the nested subgraphs that this thread is recording.
class NestingScope {
 public:
  NestingScope() {
    require_shallow(open + 1);
    ++open;
  }
  ~NestingScope() { --open; }
  NestingScope(const NestingScope&) = delete;
  NestingScope& operator=(const NestingScope&) = delete;

 private:
  static inline thread_local int open = 0;
};

/// Subgraphs own their captures, and through them all earlier branches and loops. Those are queued,
/// so that a chain of any length is freed without recursion.
void free_iteratively(const std::vector<Subgraph>* subgraphs) {
  using Queue = std::vector<const std::vector<Subgraph>*>;
  thread_local Queue* waiting = nullptr;
  if (waiting != nullptr) {
    waiting->push_back(subgraphs);
    return;
  }
  Queue queue{subgraphs};
  waiting = &queue;
  while (!queue.empty()) {
    const std::unique_ptr<const std::vector<Subgraph>> doomed(queue.back());
    queue.pop_back();
  }
  waiting = nullptr;
}

/// The most specific type that covers both.
Type common_type(Type type, const Type& other) {
  if (!type.ranked || !other.ranked || type.shape.size() != other.shape.size())
    return {type.dtype, {}, false, type.kind};
  for (std::size_t i = 0; i < type.shape.size(); ++i) {
    if (type.shape[i] != other.shape[i]) type.shape[i] = unknown_dim;
  }
  return type;
}

/// The results of an op that has several.
Tensors unpack(const Tensor& results, const std::vector<Type>& types) {
  Tensors items;
  for (const Type& type : types) {
    items.push_back(item_of(results, items.size(), type));
    items.back().node().type = type;
  }
  return items;
}

Tensor add_subgraphs(const Op& op, Tensors inputs, std::vector<Subgraph> subgraphs) {
  Tensors all = inputs;
  for (const Subgraph& subgraph : subgraphs) {
    std::ranges::copy(subgraph.captures, std::back_inserter(inputs));
    std::ranges::copy(subgraph.results, std::back_inserter(all));
  }
  const std::shared_ptr<const void> attribute(new std::vector<Subgraph>(std::move(subgraphs)),
                                              free_iteratively);
  return GraphState::for_nodes(all).state().add(op, inputs, sequence_type,
                                                {{".subgraphs", attribute}});
}

void require_scalar_bool(std::string_view op, const Tensor& x) {
  const bool may_be_one = !has_static_shape(x) || x.size() == 1;
  if (x.dtype() == DType::bool_ && may_be_one) return;
  fail("{}: the condition must be one bool, not {}{}", op, to_string(x.dtype()),
       static_shape(x) ? fmt::format(" {}", to_string(x.shape())) : "");
}

/// The nodes that `make` adds to the graph.
Subgraph record(const Graph& graph, std::string_view scope, const Tensors& parameters,
                const Function& make) {
  const NestingScope level;
  const NamingScope restore_naming;
  Naming::current().graph = graph;
  // Control dependencies apply to the node that holds the subgraph.
  Naming::current().after.clear();
  const NameScope named(scope);
  const std::uint64_t first = Node().id;
  Tensors results = make(parameters);
  for (Tensor& x : results) x = graph.state().admit(x);
  return {parameters, std::move(results), [first](const Node& node) { return node.id > first; }};
}

}  // namespace

const Op loop_value_op{.name = "loop_value"};
const Op cond_op{.name = "cond"};
const Op while_op{.name = "while_loop"};
const Op gradients_op{.name = "gradients"};

NodeSet set_of(const Tensors& nodes) {
  NodeSet set;
  for (const Tensor& x : nodes) set.insert(&x.node());
  return set;
}

Subgraph::Subgraph(Tensors given, Tensors computed, const NodeTest& is_inside)
    : parameters(std::move(given)), results(std::move(computed)) {
  const auto is_outside = [&](const Node& node) {
    return !node.symbol || is_source(node) || node.op == &draw_key_op || !is_inside(node) ||
           (node.op == &constant_op && node.after.empty());
  };
  const NodeSet own = set_of(parameters);
  NodeSet changed;
  const auto assigns = [&](const Tensor& variable) {
    if (changed.insert(&variable.node()).second) assigned.push_back(variable);
  };
  for (const Tensor& x : topological_order(results, is_outside)) {
    if (is_outside(x.node())) {
      if (is_symbol(x) && !own.contains(&x.node())) captures.push_back(x);
      continue;
    }
    nodes.push_back(x);
    if (is_op(x, assign_op)) assigns(x.node().inputs[0]);
    has_effects |= is_effect(x.node());
    for (const Subgraph& inner : subgraphs_of(x)) {
      std::ranges::for_each(inner.assigned, assigns);
      has_effects |= inner.has_effects;
      depth = std::max(depth, inner.depth + 1);
    }
  }
  require_shallow(depth);
}

const std::vector<Subgraph>& subgraphs_of(const Tensor& node) {
  static const std::vector<Subgraph> none;
  if (!is_op(node, cond_op) && !is_op(node, while_op)) return none;
  return *static_cast<const std::vector<Subgraph>*>(
      Call(node).attr<std::shared_ptr<const void>>(".subgraphs").get());
}

Tensors add_cond(const Tensor& predicate, Subgraph yes, Subgraph no) {
  require_scalar_bool("cond", predicate);
  if (yes.results.size() != no.results.size())
    fail("cond: one branch gives {} results, and the other {}", yes.results.size(),
         no.results.size());
  std::vector<Type> types;
  for (const Tensor& x : yes.results) {
    const Tensor& other = no.results[types.size()];
    if (x.dtype() != other.dtype()) {
      fail("cond: result {} is {} in one branch, and {} in the other", types.size(),
           to_string(x.dtype()), to_string(other.dtype()));
    }
    types.push_back(common_type(x.node().type, other.node().type));
  }
  return unpack(add_subgraphs(cond_op, {predicate}, {std::move(yes), std::move(no)}), types);
}

Tensor add_loop_value(const Graph& graph, const Type& type) {
  return graph.state().add(loop_value_op, {}, type);
}

Tensors add_while(const Tensor& max_iterations, const Tensors& initial, Subgraph condition,
                  Subgraph body) {
  require_scalar_bool("while_loop", condition.results.at(0));
  if (body.results.size() != initial.size())
    fail("while_loop: it has {} values, but its body gives {}", initial.size(),
         body.results.size());
  std::vector<Type> types;
  for (const Tensor& value : body.parameters) {
    const Tensor& next = body.results[types.size()];
    if (value.dtype() != next.dtype()) {
      fail("while_loop: value {} is {}, but its body gives {}", types.size(),
           to_string(value.dtype()), to_string(next.dtype()));
    }
    for (const Tensor& x : {initial[types.size()], next}) {
      if (!static_shape(value) || !static_shape(x) || merged(value.shape(), x.shape())) continue;
      fail(
          "while_loop: value {} is to keep the shape {}, but gets {}; give it a shape invariant "
          "with unknown sizes",
          types.size(), to_string(value.shape()), to_string(x.shape()));
    }
    types.push_back(value.node().type);
  }
  return unpack(add_subgraphs(while_op, appended({max_iterations}, initial),
                              {std::move(condition), std::move(body)}),
                types);
}

Tensors cond(const Tensor& predicate, const Branch& if_true, const Branch& if_false) {
  const Graph graph = GraphState::for_nodes({predicate});
  const Tensor node = is_node(predicate) ? predicate : identity(predicate);
  Subgraph yes = record(graph, "if_true", {}, [&](const Tensors&) { return if_true(); });
  Subgraph no = record(graph, "if_false", {}, [&](const Tensors&) { return if_false(); });
  return add_cond(node, std::move(yes), std::move(no));
}

Tensors case_(const std::vector<std::pair<Tensor, Branch>>& branches, const Branch& otherwise) {
  if (!otherwise) fail("case: it needs a branch for when no predicate holds");
  const std::function<Tensors(std::size_t)> from = [&](std::size_t i) {
    if (i == branches.size()) return otherwise();
    return cond(branches[i].first, branches[i].second, [&] { return from(i + 1); });
  };
  return from(0);
}

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition, const Function& body,
                   const Tensors& initial, const WhileOptions& options) {
  const auto& invariants = options.shape_invariants;
  if (initial.empty()) fail("while_loop: it needs at least one value");
  if (!invariants.empty() && invariants.size() != initial.size())
    fail("while_loop: it has {} values, but {} shape invariants", initial.size(),
         invariants.size());
  const Graph graph = GraphState::for_nodes(initial);
  Tensors values;
  for (const Tensor& x : initial) {
    Type type = x.node().type;
    if (!invariants.empty()) {
      const std::optional<Shape>& shape = invariants[values.size()];
      type = {type.dtype, shape.value_or(Shape()), shape.has_value(), type.kind};
    }
    values.push_back(add_loop_value(graph, type));
  }
  Subgraph test = record(graph, "while_condition", values,
                         [&](const Tensors& x) { return Tensors{condition(x)}; });
  Subgraph step = record(graph, "while_body", values, body);
  const auto limit = options.maximum_iterations.value_or(std::numeric_limits<std::int64_t>::max());
  return add_while(scalar_tensor(limit, DType::int64), initial, std::move(test), std::move(step));
}

Tensors gradient_path(const Tensors& ys, const Tensors& xs, const NodeTest& is_given) {
  std::uint64_t oldest = std::numeric_limits<std::uint64_t>::max();
  for (const Tensor& x : xs) oldest = std::min(oldest, x.node().id);
  const auto blocks_gradient = [&](const Node& node) {
    const bool carries = is_floating(node.type.dtype) || node.type.kind == Type::Kind::sequence;
    return !node.symbol || !carries || node.id <= oldest || node.blocks_grad ||
           node.op == &assign_op || (is_given && is_given(node));
  };
  Tensors path = topological_order(ys, blocks_gradient);
  NodeSet reached = set_of(xs);
  const auto is_reached = [&](const Tensor& x) { return reached.contains(&x.node()); };
  for (const Tensor& x : path) {
    if (!blocks_gradient(x.node()) && std::ranges::any_of(x.node().inputs, is_reached))
      reached.insert(&x.node());
  }
  // Drop the nodes that are reached only through control inputs.
  NodeSet used = set_of(ys);
  for (const Tensor& x : std::views::reverse(path)) {
    if (!blocks_gradient(x.node()) && used.contains(&x.node())) used.merge(set_of(x.node().inputs));
  }
  std::erase_if(path, [&](const Tensor& x) { return !is_reached(x) || !used.contains(&x.node()); });
  return path;
}

Tensors gradients(const Tensors& ys, const Tensors& xs, const Tensors& grad_ys) {
  if (ys.empty()) fail("gradients: there is nothing to differentiate");
  for (const Tensor& y : ys) required_node(y, "gradients");
  if (!grad_ys.empty() && grad_ys.size() != ys.size())
    fail("gradients: there are {} results, but {} weights for them", ys.size(), grad_ys.size());
  const Graph graph = graph_of(ys.front());
  Tensors nodes;
  for (const Tensor& x : xs) nodes.push_back(required_node(graph.state().admit(x), "gradients"));
  Tensors floats = nodes;
  std::erase_if(floats, [](const Tensor& x) { return !is_floating(x.dtype()); });

  NodeSet connected = set_of(gradient_path(ys, floats));
  Tensors inputs = ys;
  std::vector<Type> types;
  NodeMap<std::size_t> positions;
  for (const Tensor& x : floats) {
    if (connected.erase(&x.node()) == 0) continue;
    positions.emplace(&x.node(), types.size());
    inputs.push_back(x);
    types.push_back(x.node().type);
  }
  if (types.empty()) return Tensors(xs.size());
  for (const Tensor& weight : grad_ys)
    inputs.push_back(weight.defined() ? weight : scalar_tensor(1, DType::float32));

  const Tensor all = graph.state().add(gradients_op, inputs, sequence_type,
                                       {{"ys", ys.size()}, {"xs", types.size()}});
  const Tensors items = unpack(all, types);
  for (Tensor& x : nodes) {
    if (!positions.contains(&x.node())) {
      x = Tensor();
      continue;
    }
    const std::string name = fmt::format("{}/{}", name_of(all), name_of(x));
    x = items[positions.at(&x.node())];
    if (name_of(x) != name) graph.state().rename(x, graph.state().reserve(name));
  }
  return nodes;
}

}  // namespace plait
