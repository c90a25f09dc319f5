#include "formats/tensorflow/variables.hpp"

#include <algorithm>
#include <ranges>
#include <sstream>
#include <unordered_set>

#include "core/graph/dag.hpp"
#include "formats/tensorflow/import.hpp"
#include "ops/records.hpp"
#include "session/graph_state.hpp"
#include "session/ops.hpp"

namespace plait::tensorflow {
namespace {

using Names = std::map<std::string, std::string, std::less<>>;
/// Keyed by the name of a variable's node.
using Places = std::map<std::string, CheckpointEntry>;

bool is_assignment(const proto::NodeDef& node) {
  return (node.op() == "Assign" || node.op() == "AssignVariableOp") && node.input_size() >= 2;
}

/// `slice` is empty, or has the shape of the whole and an extent for each axis: "4 3 2,2:-".
CheckpointEntry place_of(const std::string& key, const std::string& slice) {
  CheckpointEntry place{key};
  if (slice.empty()) return place;
  // Sizes are clamped to this, so that their sums cannot overflow.
  constexpr std::int64_t largest = std::int64_t{1} << 57;
  const std::size_t last = slice.rfind(' ') + 1;
  std::istringstream sizes(slice.substr(0, last));
  std::istringstream extents(slice.substr(last));
  for (std::int64_t size = 0; sizes >> size;) place.whole.push_back(size);
  for (std::string extent; std::getline(extents, extent, ':');)
    place.start.push_back(
        std::clamp<std::int64_t>(std::strtoll(extent.c_str(), nullptr, 10), 0, largest));
  if (place.whole.empty() || place.start.size() != place.whole.size())
    fail("the saver has the malformed slice \"{}\" of \"{}\"", slice, key);
  return place;
}

using NodesByName = std::map<std::string_view, const proto::NodeDef*>;

/// The nodes that the file's own saver runs to restore, or all nodes if it names none. A graph may
/// have other savers that restore other values, such as moving averages, into the same variables.
NodesByName restoring_nodes(const proto::MetaGraphDef& meta, NodesByName all) {
  std::vector stack{Reference(meta.saver_def().restore_op_name()).node};
  if (!all.contains(stack.front())) return all;
  NodesByName needed;
  while (!stack.empty()) {
    const auto found = all.find(stack.back());
    stack.pop_back();
    if (found == all.end() || !needed.insert(*found).second) continue;
    for (const std::string& input : found->second->input()) stack.push_back(Reference(input).node);
  }
  return needed;
}

/// Follows the saver's nodes from each key of the checkpoint to the variable that gets its value.
/// `handles` maps a function's arguments to the graph nodes that are passed for them.
void find_places(Context& context, const NodeDefs& nodes, const Names& handles, Places& places,
                 int depth = 0) {
  // A real saver nests one or two calls deep.
  constexpr int deepest = 3;
  if (depth > 0) context.room.spend(cost_of(nodes));
  NodesByName by_name;
  for (const proto::NodeDef& node : nodes) by_name.emplace(node.name(), &node);
  if (depth == 0) by_name = restoring_nodes(context.meta, std::move(by_name));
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
    if (!by_name.contains(node.name())) continue;
    const Operation n(node, {});
    if (const auto called = context.functions.find(n.attr("f").func().name());
        called != context.functions.end() && depth < deepest) {
      const auto& arguments = called->second->signature().input_arg();
      Names inner;
      for (int i = 0; i < std::min(arguments.size(), node.input_size()); ++i)
        inner[arguments[i].name()] = handle_of(node.input(i));
      find_places(context, called->second->node_def(), inner, places, depth + 1);
    }
    if (!is_assignment(node)) continue;
    const auto [restore, index] = source_of(Reference(node.input(1)));
    if (restore->op() != "RestoreV2" || restore->input_size() < 3) continue;
    const auto item_in = [&, at = index](const std::string& input) {
      const Operation listing(*source_of(Reference(input)).first, {});
      const auto& items = listing.attr("value").tensor().string_val();
      // The last item is repeated for those that are omitted.
      return items.empty() || at < 0 ? std::string() : items[std::min(at, items.size() - 1)];
    };
    const std::string variable = handle_of(node.input(0));
    const std::string key = item_in(restore->input(1));
    if (!key.empty() && (key == variable || !places.contains(variable)))
      places.insert_or_assign(variable, place_of(key, item_in(restore->input(2))));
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
auto collections_of(const proto::MetaGraphDef& meta) {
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

/// An initialiser is recognised by its name, which is in the scope of its variable.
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

Tensor saved_value(const Tensor& variable, const CheckpointEntry& place, const Tensor& saved) {
  Tensor value = place.part_of(saved, variable.shape());
  if (value.shape() == variable.shape() && value.dtype() == variable.dtype()) return value;
  fail("the variable \"{}\" is {} {}, but its saved value is {} {}", name_of(variable),
       to_string(variable.dtype()), to_string(variable.shape()), to_string(value.dtype()),
       to_string(value.shape()));
}

/// Whether x is computed from more than a constant or a variable.
bool is_activation(const Tensor& x) {
  return !is_source(x.node()) && !is_op(x, constant_op) && !is_op(x, identity_op) && is_node(x);
}

bool is_variable(const Tensor& x) { return is_op(x, variable_op); }

/// Adds the regularisers and constraints in the layers' configurations, which are JSON within the
/// file keras_metadata.pb.
void add_keras_settings(std::string_view metadata, std::vector<std::string>& unsupported) {
  for (const std::string_view kind : {"_regularizer", "_constraint"}) {
    const std::size_t at = metadata.find(fmt::format("{}\": {{", kind));
    if (at == std::string_view::npos) continue;
    const std::size_t start = metadata.rfind('"', at) + 1;
    unsupported.push_back(
        fmt::format("a Keras layer's {}{}", metadata.substr(start, at - start), kind));
  }
}

}  // namespace

Tensor without_identities(Tensor x) {
  while (is_op(x, identity_op)) x = Tensor(x.node().inputs[0]);
  return x;
}

Tensors running_statistics(const Context& context, const Body& body) {
  Tensors statistics;
  for (const proto::NodeDef& node : context.meta.graph_def().node()) {
    if (!node.op().starts_with("FusedBatchNorm") || node.input_size() < 5) continue;
    for (const int i : {3, 4}) statistics.push_back(without_identities(body.value(node.input(i))));
  }
  return statistics;
}

Tensors set_up_variables(Context& context, const Body& body, const std::filesystem::path& prefix) {
  const proto::MetaGraphDef& meta = context.meta;
  const Graph graph = get_default_graph();
  Places places;
  find_places(context, meta.graph_def().node(), {}, places);
  const TensorMap saved = prefix.empty() ? TensorMap() : read_checkpoint(prefix);
  const auto collections = collections_of(meta);
  const auto is_in = [&](std::string_view key, const proto::NodeDef& node) {
    const auto found = collections.find(key);
    return found != collections.end() && std::ranges::count(found->second, node.name()) > 0;
  };
  const Tensors statistics = running_statistics(context, body);
  find_initializers(meta.graph_def().node(), body);

  Tensors unread;
  std::set<const Node*> seen;
  for (const proto::NodeDef& node : meta.graph_def().node()) {
    const Tensor x = body.value("^" + node.name());
    if (!is_op(x, variable_op) || !seen.insert(&x.node()).second) continue;
    const bool is_restored = places.contains(node.name());
    const CheckpointEntry place =
        is_restored ? places.at(node.name()) : CheckpointEntry{node.name()};
    bool trainable = std::ranges::none_of(statistics, std::bind_front(same_node, x));
    if (meta.has_object_graph_def()) {
      trainable = is_trainable_object(meta.object_graph_def(), place.key);
    } else if (collections.contains(all_variables_key)) {
      trainable = is_in(trainable_key, node);
    }
    register_variable(x, trainable);
    const bool has_initializer = graph.state().with_index([&](GraphState::Index& index) {
      index.checkpoint_entries[name_of(x)] = place;
      return index.initializers.contains(x.node().id);
    });

    if (saved.contains(place.key)) {
      symbol_of(x).backing = saved_value(x, place, saved.at(place.key));
      if (!has_initializer) set_initializer(x, {});
    } else if (is_restored && !prefix.empty()) {
      fail("the checkpoint {} lacks \"{}\", the value of the variable \"{}\"", prefix.string(),
           place.key, name_of(x));
    } else if (meta.has_saver_def() || !prefix.empty()) {
      // A local variable, such as a metric's, is never saved.
      if (is_restored || is_in(all_variables_key, node)) unread.push_back(x);
    }
  }

  for (const auto& [key, names] : collections) {
    if (key == all_variables_key || key == trainable_key) continue;
    // A pruned graph's collections may still list nodes that were removed.
    for (const std::string& name : names) {
      if (body.has(name)) graph.add_to_collection(key, body.value(name));
    }
  }
  return unread;
}

std::vector<std::string> unsupported_in_training(const Graph& graph, const Tensors& needed) {
  std::unordered_set<const Node*> own;
  for (const Tensor& x : needed) own.insert(&x.node());
  std::vector<std::string> unsupported;
  // The updates of another tower, which only shares the variables, do not belong to this model.
  for (const auto& [key, counts] : {std::pair("regularization_losses", &is_variable),
                                    std::pair("update_ops", &is_activation)}) {
    for (const Tensor& member : graph.get_collection(key)) {
      const auto is_shared = [&own, counts = counts](const Tensor& x) {
        return own.contains(&x.node()) && counts(x);
      };
      if (!own.contains(&member.node()) &&
          std::ranges::any_of(topological_order({member}), is_shared))
        unsupported.push_back(
            fmt::format("the node \"{}\" of the collection {}", name_of(member), key));
    }
  }
  return unsupported;
}

std::vector<std::string> unsupported_in_training(const proto::ObjectGraph& objects,
                                                 const std::filesystem::path& folder) {
  const auto is_regularizer = [&](const proto::ObjectGraph::Child& child) {
    const int id = child.node_id();
    const bool has_items =
        id >= 0 && id < objects.nodes_size() && !objects.nodes(id).children().empty();
    return child.local_name() == "activity_regularizer_fn" ||
           (child.local_name() == "regularization_losses" && has_items);
  };
  std::vector<std::string> unsupported;
  const std::filesystem::path metadata = folder / "keras_metadata.pb";
  std::error_code ignored;
  if (std::filesystem::is_regular_file(metadata, ignored) &&
      !std::filesystem::is_empty(metadata, ignored))
    add_keras_settings(as_text(InputFile(metadata).bytes()), unsupported);
  for (const proto::ObjectGraph::Object& object : objects.nodes()) {
    const auto found = std::ranges::find_if(object.children(), is_regularizer);
    if (!unsupported.empty() || found == object.children().end()) continue;
    unsupported.push_back(fmt::format("a Keras layer's {}", found->local_name()));
  }
  return unsupported;
}

}  // namespace plait::tensorflow
