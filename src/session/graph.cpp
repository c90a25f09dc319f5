// Graph, the default graph and the scopes.
#include <algorithm>
#include <numeric>

#include "session/graph_state.hpp"

namespace plait {
namespace {

using Index = GraphState::Index;

std::mutex global_graph_mutex;

/// The global default graph. It is never destroyed, since its constants may outlive their back end.
Graph& global_graph() {
  static auto* const graph = new Graph;
  return *graph;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

/// A name that lacks only its scope prefix counts as an exact match.
const std::string& closest_name(const TensorMap& nodes, std::string_view name) {
  const std::string unscoped = fmt::format("/{}", name);
  const auto distance = [&](const auto& entry) {
    return entry.first.ends_with(unscoped) ? 0 : edit_distance(entry.first, name);
  };
  return std::ranges::min_element(nodes, {}, distance)->first;
}

void enter_scope(std::string_view scope) {
  Naming& naming = Naming::current();
  if (scope.empty()) fail("the name of a scope cannot be empty");
  naming.prefix = get_default_graph().state().reserve(naming.prefix + std::string(scope)) + '/';
}

}  // namespace

Graph::Graph() : Graph(std::make_shared<GraphState>()->handle()) {}

Tensor Graph::get_tensor_by_name(std::string_view name) const {
  return state_->with_index([name](const Index& index) {
    auto found = index.by_name.find(name);
    if (found == index.by_name.end() && name.ends_with(":0"))
      found = index.by_name.find(name.substr(0, name.size() - 2));
    if (found != index.by_name.end()) return found->second;
    if (index.by_name.empty()) fail("the graph has no node \"{}\"; it is empty", name);
    fail("the graph has no node \"{}\"; the closest name is \"{}\"", name,
         closest_name(index.by_name, name));
  });
}

Tensors Graph::nodes() const {
  return state_->with_index([](const Index& index) { return index.nodes; });
}

void Graph::add_to_collection(const std::string& key, const Tensor& node) const {
  const Tensor member = state_->admit(required_node(node, "add_to_collection"));
  state_->with_index([&](Index& index) { index.collections[key].push_back(member); });
}

Tensors Graph::get_collection(std::string_view key, std::string_view scope) const {
  Tensors members = state_->with_index([key](const Index& index) {
    const auto found = index.collections.find(key);
    return found != index.collections.end() ? found->second : Tensors();
  });
  std::erase_if(members, [scope](const Tensor& x) { return !name_of(x).starts_with(scope); });
  return members;
}

std::map<std::string, Signature> Graph::signatures() const {
  return state_->with_index([](const Index& index) { return index.signatures; });
}

Graph get_default_graph() {
  if (const std::optional<Graph>& scoped = Naming::current().graph) return *scoped;
  const std::scoped_lock lock(global_graph_mutex);
  return global_graph();
}

void reset_default_graph() {
  const std::scoped_lock lock(global_graph_mutex);
  global_graph() = Graph();
}

bool is_node(const Tensor& x) { return x.defined() && is_symbol(x); }

Graph graph_of(const Tensor& node) { return GraphState::for_nodes({required_node(node, "graph")}); }

const std::string& name_of(const Tensor& node) {
  return required_node(node, "name").node().symbol->name;
}

std::optional<Shape> static_shape(const Tensor& x) {
  return is_ranked(x) ? std::optional(x.shape()) : std::nullopt;
}

NodeScope::NodeScope() : outer_(std::make_unique<Naming>(Naming::current())) {}
NodeScope::~NodeScope() { Naming::current() = std::move(*outer_); }

GraphScope::GraphScope(Graph graph) { Naming::current() = {.graph = std::move(graph)}; }

NameScope::NameScope(std::string_view name) { enter_scope(name); }

VariableScope::VariableScope(std::string_view name, Reuse reuse) {
  enter_scope(name);
  Naming& naming = Naming::current();
  naming.variable_prefix += fmt::format("{}/", name);
  if (reuse != Reuse::inherit) naming.reuse = reuse;
}

ControlDependencies::ControlDependencies(const Tensors& nodes) {
  for (const Tensor& x : nodes)
    Naming::current().after.push_back(required_node(x, "control_dependencies"));
}

}  // namespace plait
