#include "formats/tensorflow/variables.hpp"

#include <algorithm>
#include <ranges>

#include "formats/tensorflow/checkpoint.hpp"
#include "ops/records.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"

namespace plait::tensorflow {
namespace {

using Names = std::map<std::string, std::string, std::less<>>;

bool is_assignment(const proto::NodeDef& node) {
  return (node.op() == "Assign" || node.op() == "AssignVariableOp") && node.input_size() >= 2;
}

/// Follows the saver's nodes from each key of the checkpoint to the variable that gets its value.
/// `handles` are the nodes of the graph that a function's arguments stand for.
void find_keys(Context& context, const NodeDefs& nodes, const Names& handles, Names& keys,
               int depth = 0) {
  // A saver is one call deep, or two.
  constexpr int deepest = 3;
  if (depth > 0) context.room.spend(cost_of(nodes));
  std::map<std::string_view, const proto::NodeDef*> by_name;
  for (const proto::NodeDef& node : nodes) by_name.emplace(node.name(), &node);
  const auto source_of = [&](Reference reference) -> std::pair<const proto::NodeDef*, int> {
    for (int step = 0; step < nodes.size() && by_name.contains(reference.node); ++step) {
      const proto::NodeDef* node = by_name.at(reference.node);
      if (node->op() != "Identity" || node->input().empty()) return {node, reference.index};
      reference = Reference(node->input(0));
    }
    return {&proto::NodeDef::default_instance(), 0};
  };
  const auto handle_of = [&](const std::string& input) {
    const std::string name(Reference(input).node);
    return handles.contains(name) ? handles.at(name) : name;
  };

  for (const proto::NodeDef& node : nodes) {
    const Operation n(node, {});
    if (const auto called = context.functions.find(n.attr("f").func().name());
        called != context.functions.end() && depth < deepest) {
      const auto& arguments = called->second->signature().input_arg();
      Names inner;
      for (int i = 0; i < std::min(arguments.size(), node.input_size()); ++i)
        inner[arguments[i].name()] = handle_of(node.input(i));
      find_keys(context, called->second->node_def(), inner, keys, depth + 1);
    }
    if (!is_assignment(node)) continue;
    const auto [restore, index] = source_of(Reference(node.input(1)));
    if (restore->op() != "RestoreV2" || restore->input_size() < 2) continue;
    const Operation listing(*source_of(Reference(restore->input(1))).first, {});
    const auto& names = listing.attr("value").tensor().string_val();
    if (index >= 0 && index < names.size()) keys[handle_of(node.input(0))] = names[index];
  }
}

/// The key is the path to the variable among the Python objects, with ".S" for a slash in a name
/// and ".." for a dot.
bool is_trainable_object(const proto::ObjectGraph& objects, std::string_view key) {
  int at = 0;
  for (const auto part : std::views::split(key, '/')) {
    if (at < 0 || at >= objects.nodes_size()) return false;
    const std::string_view escaped(part.begin(), part.end());
    if (escaped == ".ATTRIBUTES") return objects.nodes(at).variable().trainable();
    std::string name;
    for (std::size_t i = 0; i < escaped.size(); ++i) {
      const bool escapes = escaped[i] == '.' && i + 1 < escaped.size();
      if (escapes) ++i;
      name += escapes && escaped[i] == 'S' ? '/' : escaped[i];
    }
    const auto& children = objects.nodes(at).children();
    const auto child = std::ranges::find(children, name, &proto::ObjectGraph::Child::local_name);
    at = child != children.end() ? child->node_id() : -1;
  }
  return false;
}

/// The names of the nodes in each of the file's collections.
std::map<std::string, std::vector<std::string>, std::less<>> collections_of(
    const proto::MetaGraphDef& meta) {
  std::map<std::string, std::vector<std::string>, std::less<>> collections;
  for (const auto& entry : meta.collection_def()) {
    std::vector<std::string>& names = collections[entry.key()];
    for (const std::string& name : entry.value().node_list().value())
      names.emplace_back(Reference(name).node);
    if (!entry.key().ends_with("variables") && entry.key() != "global_step") continue;
    for (const std::string& bytes : entry.value().bytes_list().value()) {
      if (proto::VariableDef variable; variable.ParseFromString(bytes))
        names.emplace_back(Reference(variable.variable_name()).node);
    }
  }
  return collections;
}

/// An initialiser is named within the scope of its variable.
void find_initializers(const NodeDefs& nodes, const Body& body) {
  std::set<const Node*> served;
  for (const proto::NodeDef& node : nodes) {
    if (!is_assignment(node) ||
        !node.name().starts_with(fmt::format("{}/", Reference(node.input(0)).node)))
      continue;
    Tensor assignment = body.value(node.name());
    if (is_op(assignment, group_op)) assignment = Tensor(assignment.node().inputs[0]);
    if (is_op(assignment, assign_op) && served.insert(&assignment.node().inputs[0].node()).second)
      set_initializer(assignment.node().inputs[0], assignment);
  }
}

}  // namespace

Tensors running_statistics(const Context& context, const Body& body) {
  Tensors statistics;
  for (const proto::NodeDef& node : context.meta.graph_def().node()) {
    if (!node.op().starts_with("FusedBatchNorm") || node.input_size() < 5) continue;
    for (const int i : {3, 4}) {
      Tensor x = body.value(node.input(i));
      while (is_op(x, identity_op)) x = Tensor(x.node().inputs[0]);
      statistics.push_back(x);
    }
  }
  return statistics;
}

void set_up_variables(Context& context, const Body& body, const std::filesystem::path& prefix) {
  const proto::MetaGraphDef& meta = context.meta;
  const Graph graph = get_default_graph();
  Names keys;
  find_keys(context, meta.graph_def().node(), {}, keys);
  const TensorMap saved = prefix.empty() ? TensorMap() : read_checkpoint(prefix);
  auto collections = collections_of(meta);
  const Tensors statistics = running_statistics(context, body);
  find_initializers(meta.graph_def().node(), body);

  std::set<const Node*> seen;
  for (const proto::NodeDef& node : meta.graph_def().node()) {
    const Tensor x = body.value("^" + node.name());
    if (!is_op(x, variable_op) || !seen.insert(&x.node()).second) continue;
    const std::string& key = keys.try_emplace(node.name(), node.name()).first->second;
    bool trainable = std::ranges::none_of(statistics, std::bind_front(same_node, x));
    if (meta.has_object_graph_def()) {
      trainable = is_trainable_object(meta.object_graph_def(), key);
    } else if (collections.contains(all_variables_key)) {
      trainable = std::ranges::count(collections[std::string(trainable_key)], node.name()) > 0;
    }
    enrol_variable(x, trainable);
    const bool has_initializer = graph.state().with_index([&](GraphState::Index& index) {
      index.checkpoint_keys[name_of(x)] = key;
      return index.initializers.contains(x.node().id);
    });

    const auto value = saved.find(key);
    if (value == saved.end()) continue;
    if (value->second.shape() != x.shape() || value->second.dtype() != x.dtype()) {
      fail("the variable \"{}\" is {} {}, but its saved value is {} {}", name_of(x),
           to_string(x.dtype()), to_string(x.shape()), to_string(value->second.dtype()),
           to_string(value->second.shape()));
    }
    x.node().symbol->kept = value->second;
    if (!has_initializer) set_initializer(x, {});
  }

  for (const auto& [key, names] : collections) {
    if (key == all_variables_key || key == trainable_key) continue;
    // A graph that was cut down may still list what it had.
    for (const std::string& name : names) {
      if (body.has(name)) graph.add_to_collection(key, body.value(name));
    }
  }
}

}  // namespace plait::tensorflow
