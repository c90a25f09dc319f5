// Imports a file as a Graph, or a part of that graph as a Model.
#include "formats/tensorflow/import.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/graph/folding_limit.hpp"
#include "core/graph/identity.hpp"
#include "formats/common/elements.hpp"
#include "formats/tensorflow/variables.hpp"
#include "plait/autograd.hpp"
#include "session/freeze.hpp"
#include "session/graph_state.hpp"
#include "session/lowering.hpp"
#include "session/ops.hpp"

namespace plait::tensorflow {
namespace {

struct Imported {
  Graph graph;
  UnsupportedFeatures unsupported;
  Tensors unused_outputs;
  Tensors statistics;
  /// The constants of the main graph, not of its functions.
  Tensors constants;
  /// The variables that should have a value in a checkpoint, but were not found in one.
  Tensors unread;
  std::vector<std::string> unsupported_in_training;
};

/// The checkpoint of a SavedModel, or the one that a saver wrote beside its .meta file.
std::filesystem::path checkpoint_beside(const File& file, const std::filesystem::path& path) {
  std::filesystem::path prefix = path;
  if (file.is_saved_model) prefix = path.parent_path() / "variables" / "variables";
  if (!file.is_saved_model && suffix_of(path) == ".meta") prefix.replace_extension();
  return !path.empty() && is_checkpoint(prefix) ? prefix : std::filesystem::path();
}

TensorMap nodes_of(const google::protobuf::RepeatedPtrField<proto::SignatureDef::Port>& ports,
                   const Body& body) {
  TensorMap nodes;
  for (const auto& port : ports) {
    // A sparse or a ragged tensor has no single node.
    if (port.value().name().empty()) continue;
    const Tensor x = nodes[port.key()] = body.value(port.value().name());
    const std::optional<Shape> shape = shape_from(port.value().tensor_shape());
    if (!static_shape(x) && shape && port.value().has_tensor_shape() && has_value(x) &&
        !is_source(x.node()))
      x.node().type = {x.dtype(), *shape};
  }
  return nodes;
}

Imported import_graph(Bytes bytes, const std::filesystem::path& path,
                      const std::vector<std::string>& tags) {
  const File file = parse(bytes, tags);
  Context context{file.meta, path.empty() ? "the model" : path.filename().string(),
                  Allowance::for_file(bytes.size(), least_tensor_bytes, "its nodes and constants")};
  if (file.is_saved_model && path.has_parent_path())
    context.file_name = path.parent_path().filename().string();
  for (const proto::FunctionDef& function : file.meta.graph_def().library().function())
    context.functions.emplace(function.signature().name(), &function);

  Imported imported;
  const GraphScope in_graph(imported.graph);
  const UntracedScope outside;
  const GradMode differentiable(true);
  const DeviceScope constants_on{Device()};
  const Body body(context, file.meta.graph_def().node());
  // Report an exhausted budget. Inside a node, that error only marks the node as unsupported.
  context.room.spend(0);
  const std::filesystem::path prefix = checkpoint_beside(file, path);
  imported.unread = set_up_variables(context, body, prefix);
  if (file.is_saved_model && prefix.empty() && !global_variables().empty())
    fail("the SavedModel lacks the values of its variables, in variables/variables.index");
  for (const auto& entry : file.meta.signature_def()) {
    if (entry.key().starts_with("__saved_model")) continue;
    const Signature signature{nodes_of(entry.value().inputs(), body),
                              nodes_of(entry.value().outputs(), body)};
    imported.graph.state().with_index(
        [&](GraphState::Index& index) { index.signatures[entry.key()] = signature; });
  }
  for (const proto::NodeDef& node : file.meta.graph_def().node()) {
    if (node.op() == "Const") imported.constants.push_back(body.value(node.name()));
  }
  imported.unused_outputs = body.unused_outputs();
  imported.statistics = running_statistics(context, body);
  if (file.is_saved_model)
    imported.unsupported_in_training =
        unsupported_in_training(file.meta.object_graph_def(), path.parent_path());
  imported.unsupported = std::move(context.unsupported);
  return imported;
}

void warn_of(const UnsupportedFeatures& unsupported, const std::filesystem::path& path,
             const Warn& warn) {
  if (unsupported.empty()) return;
  const std::string message =
      fmt::format("{} has nodes that plait cannot run, and what needs one of them will fail:{}",
                  path.empty() ? "the model" : path.string(), unsupported.list("node"));
  warn ? warn(message) : fmt::print(stderr, "warning: {}\n", message);
}

Tensors needs_of(const Tensors& outputs, const nn::NamedTensors& inputs) {
  const auto is_given = [&](const Node& node) {
    return std::ranges::any_of(inputs,
                               [&](const auto& input) { return &input.second.node() == &node; });
  };
  Tensors needed = schedule(outputs, is_given, false);
  std::erase_if(needed, [&](const Tensor& x) { return is_given(x.node()); });
  return needed;
}

/// The unused nodes that compute something without assigning. Those that plait cannot run are
/// chosen only if there are no others.
Tensors likely_outputs(const Imported& imported) {
  Tensors ends = imported.unused_outputs;
  const Tensors order = topological_order(ends);
  const std::unordered_set<const Node*> late = late_nodes(order);
  std::erase_if(ends, [&](const Tensor& x) {
    const Origin& origin = *x.node().origin;
    const Tensors& inputs = x.node().inputs;
    const bool only_reads = inputs.size() == 1 &&
                            is_op(without_identities(inputs[0]), variable_op) &&
                            (is_op(x, identity_op) || is_op(x, unsupported_op));
    return !has_value(x) || is_source(x.node()) || is_op(x, constant_op) ||
           late.contains(&x.node()) || is_opaque(x) || only_reads ||
           origin.name.starts_with("gradients/") || is_sequence(x) ||
           (is_op(x, unsupported_op) && inputs.empty());
  });
  const std::unordered_set<const Node*> broken = broken_nodes(ends);
  const auto is_broken = [&](const Tensor& x) { return broken.contains(&x.node()); };
  if (!std::ranges::all_of(ends, is_broken)) std::erase_if(ends, is_broken);
  if (ends.empty())
    fail("it does not show what its outputs are; name them with the option `outputs`");
  return ends;
}

std::optional<Signature> signature_of(const Graph& graph, const std::string& wanted) {
  const std::map<std::string, Signature> all = graph.signatures();
  if (wanted.empty() && all.size() <= 1)
    return all.empty() ? std::nullopt : std::optional(all.begin()->second);
  const std::string name = wanted.empty() ? "serving_default" : wanted;
  if (all.contains(name)) return all.at(name);
  fail("it has no signature \"{}\"; choose one of [{}] with the option `signature`", name,
       fmt::join(std::views::keys(all), ", "));
}

/// `names` refer to nodes, or to the signature's inputs or outputs.
nn::NamedTensors ports_of(const Graph& graph, const std::vector<std::string>& names,
                          const TensorMap& usual) {
  if (names.empty()) return {usual.begin(), usual.end()};
  nn::NamedTensors ports;
  for (const std::string& name : names)
    ports.emplace_back(name,
                       usual.contains(name) ? usual.at(name) : graph.get_tensor_by_name(name));
  return ports;
}

}  // namespace

std::filesystem::path graph_file(const std::filesystem::path& path) {
  std::error_code ignored;
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (std::filesystem::exists(path / name, ignored)) return path / name;
  }
  return path;
}

ModelDefinition import_model(Bytes bytes, const std::filesystem::path& path,
                             const LoadOptions& options) {
  const Imported imported = import_graph(bytes, path, {});
  const Graph& graph = imported.graph;
  const Signature signature = signature_of(graph, options.signature).value_or(Signature());
  FreezeOptions freezing{ports_of(graph, options.inputs, signature.inputs),
                         ports_of(graph, options.outputs, signature.outputs)};
  if (freezing.outputs.empty()) freezing.outputs = named(likely_outputs(imported));
  Tensors outputs;
  std::ranges::copy(std::views::values(freezing.outputs), std::back_inserter(outputs));

  Tensors needed = needs_of(outputs, freezing.inputs);
  if (std::ranges::any_of(needed, [](const Tensor& x) { return is_op(x, unsupported_op); })) {
    imported.unsupported.require_none(
        "node",
        "Add an op with register_tensorflow_rule(), or go round it with the "
        "options `inputs` and `outputs`.");
  }
  // A variable that was never meant to be saved starts from its initial value.
  const Session session({.graph = graph, .device = Device()});
  Tensors initializers;
  Allowance room = Allowance::for_file(bytes.size(), least_tensor_bytes, "its unsaved variables");
  for (const Tensor& x : needed) {
    if (!is_op(x, variable_op) || symbol_of(x).backing.defined()) continue;
    if (std::ranges::any_of(imported.unread, std::bind_front(same_node, x))) {
      fail(
          "no checkpoint beside it has the value of the variable \"{}\". To take that from another "
          "checkpoint, or from its initialiser, use load_graph(), and then a Session's freeze().",
          name_of(x));
    }
    room.spend(packed_size(x.shape(), x.dtype()));
    initializers.push_back(initializer(x));
  }
  if (!initializers.empty()) session.run(initializers);
  freezing.value_of = [&](const Tensor& x) {
    const Tensor& saved = symbol_of(x).backing;
    return saved.defined() ? saved : session.run(x);
  };

  // In a frozen graph, the weights are constants.
  const bool is_frozen = graph.get_collection(all_variables_key).empty();
  for (const Tensor& x : is_frozen ? imported.constants : Tensors()) {
    const auto is_x = std::bind_front(same_node, x);
    if (is_op(x, constant_op) && is_floating(x.dtype()) && x.ndim() > 0 && x.size() > 0 &&
        symbol_of(x).feedable && std::ranges::any_of(needed, is_x))
      (std::ranges::any_of(imported.statistics, is_x) ? freezing.buffers : freezing.parameters)
          .push_back(x);
  }

  ModelDefinition model = frozen(freezing);
  model.unsupported_in_training = unsupported_in_training(graph, needed);
  std::ranges::copy(imported.unsupported_in_training,
                    std::back_inserter(model.unsupported_in_training));
  model.inputs = pinned(model.inputs, options.shapes);
  if (!options.shapes.empty()) model.graph = replayed(model.graph, model.inputs);
  warn_of(imported.unsupported, path, options.warn);
  return model;
}

}  // namespace plait::tensorflow

namespace plait {

Graph load_graph(const std::filesystem::path& path, const LoadGraphOptions& options) {
  const FoldingLimit folding_limit;
  const std::filesystem::path source = tensorflow::graph_file(path);
  const tensorflow::Imported imported = parse_file(
      source, [&](Bytes bytes) { return tensorflow::import_graph(bytes, source, options.tags); });
  tensorflow::warn_of(imported.unsupported, path, options.warn);
  return imported.graph;
}

}  // namespace plait
