#include "formats/tensorflow/training.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/graph/dag.hpp"
#include "ops/records.hpp"
#include "session/ops.hpp"

namespace plait::tensorflow {
namespace {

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
