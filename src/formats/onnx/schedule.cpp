// Walks an ONNX graph by its names, before any tensor is made.
#include "formats/onnx/schedule.hpp"

#include <map>
#include <unordered_map>

#include "formats/common/importing.hpp"
#include "formats/common/rules.hpp"
#include "formats/onnx/rule.hpp"

namespace plait::onnx {
namespace {

/// For each name, the index of the node that produces it.
using Producers = std::unordered_map<std::string_view, int>;
/// The producer of graph inputs and initialisers.
constexpr int no_node = -1;

Producers producers_of(const proto::Graph& graph) {
  Producers producers;
  for (const proto::Value& input : graph.inputs()) producers[input.name()] = no_node;
  for (const proto::Tensor& weight : graph.initializers()) producers[weight.name()] = no_node;
  for (int i = 0; i < graph.nodes_size(); ++i) {
    for (const std::string& name : graph.nodes(i).outputs()) {
      if (!name.empty() && !producers.emplace(name, i).second) {
        fail("node \"{}\" defines \"{}\" a second time", name_of(graph.nodes(i)), name);
      }
    }
  }
  return producers;
}

/// Sorts the keys of `sources` topologically, each after the nodes that it lists. The search keeps
/// its own stack, because graphs can be deep.
std::vector<proto::Node*> sorted(proto::Graph& graph, std::map<int, std::vector<int>> sources) {
  enum class State : std::uint8_t { unseen, open, done };
  std::vector<State> states(graph.nodes_size(), State::unseen);
  std::vector<proto::Node*> order;
  for (const auto& root : sources) {
    for (std::vector<int> path{root.first}; !path.empty();) {
      const int node = path.back();
      std::vector<int>& waiting = sources.at(node);
      if (waiting.empty()) {
        if (states[node] != State::done) order.push_back(graph.mutable_nodes(node));
        states[node] = State::done;
        path.pop_back();
        continue;
      }
      states[node] = State::open;
      path.push_back(waiting.back());
      waiting.pop_back();
      if (states[path.back()] == State::open) {
        fail("the graph has a cycle through node \"{}\"", name_of(graph.nodes(node)));
      }
    }
  }
  return order;
}

void find_unsupported(const proto::Node& node, const Schedule& schedule,
                      UnsupportedFeatures& unsupported) {
  const auto note = [&](const std::string& feature) { unsupported.add(feature, name_of(node)); };
  for (const proto::Attribute& attribute : node.attributes()) {
    for (const proto::Node& inner : attribute.graph().nodes())
      find_unsupported(inner, schedule, unsupported);
  }
  const std::string op = op_of(node);
  if (find_custom_rule(Source::onnx, op) != nullptr) return;
  const Rule* rule = find_rule(op);
  if (rule == nullptr) return note(op);

  for (const proto::Attribute& attribute : node.attributes()) {
    const std::string value = spelling_of(attribute);
    if (rule->admit(attribute.name(), value).empty()) {
      note(fmt::format("{} with {}{}{}", op, attribute.name(), value.empty() ? "" : "=", value));
    }
  }
  for (int i = rule->traits.outputs; i < node.outputs_size(); ++i) {
    if (schedule.used.contains(node.outputs(i))) note(fmt::format("output {} of {}", i, op));
  }
}

}  // namespace

Names names_read(const proto::Node& node) {
  Names names(node.inputs().begin(), node.inputs().end());
  std::erase(names, "");
  for (const proto::Attribute& attribute : node.attributes()) {
    if (!attribute.has_graph()) continue;
    std::ranges::copy(captures_of(attribute.graph()), std::back_inserter(names));
  }
  return names;
}

// Protobuf limits how deep graphs nest, which bounds this recursion.
Names captures_of(const proto::Graph& body) {
  Producers known = producers_of(body);
  Names names;
  const auto note = [&](std::string_view name) {
    if (known.emplace(name, no_node).second) names.push_back(name);
  };
  for (const proto::Node& node : body.nodes()) std::ranges::for_each(names_read(node), note);
  for (const proto::Value& output : body.outputs()) note(output.name());
  return names;
}

std::vector<std::string> output_names(const proto::Graph& graph) {
  std::vector<std::string> names;
  for (const proto::Value& output : graph.outputs()) names.push_back(output.name());
  return names;
}

Schedule schedule(proto::Graph& graph, const std::vector<std::string>& outputs,
                  const Names& captures) {
  Producers producers = producers_of(graph);
  for (const std::string_view name : captures) producers.emplace(name, no_node);
  Names unvisited;
  for (const std::string& name : outputs) {
    const auto found = producers.find(name);
    if (found == producers.end()) fail("the graph has no tensor \"{}\" to give as an output", name);
    unvisited.push_back(found->first);
  }

  Schedule result;
  std::map<int, std::vector<int>> sources;
  while (!unvisited.empty()) {
    const int node = producers.at(unvisited.back());
    result.used.insert(unvisited.back());
    unvisited.pop_back();
    if (node == no_node || !sources.try_emplace(node).second) continue;
    for (const std::string_view name : names_read(graph.nodes(node))) {
      if (!producers.contains(name)) {
        fail(R"(node "{}" reads "{}", which nothing defines)", name_of(graph.nodes(node)), name);
      }
      unvisited.push_back(name);
      if (const int source = producers.at(name); source != no_node) sources[node].push_back(source);
    }
  }
  result.nodes = sorted(graph, std::move(sources));
  return result;
}

void require_support(const Schedule& schedule) {
  UnsupportedFeatures unsupported;
  for (const proto::Node* node : schedule.nodes) find_unsupported(*node, schedule, unsupported);
  unsupported.require_none("node", "register_onnx_rule() teaches plait an op.");
}

std::string spelling_of(const proto::Attribute& attribute) {
  if (attribute.kind() == proto::Attribute::INTEGER) return std::to_string(attribute.integer());
  if (attribute.kind() == proto::Attribute::REAL) return fmt::format("{}", attribute.real());
  return attribute.text();
}

}  // namespace plait::onnx
