// Which BatchNormalization and Dropout nodes follow train() and eval().
//
// A file stores a model in one mode, and does not say which. A node that is stored in that mode is
// assumed to follow the model's mode. Any other node was pinned to its mode by the source code, and
// behaves as the specification says.
#include <optional>
#include <unordered_map>

#include "core/support/names.hpp"
#include "formats/onnx/file.hpp"
#include "formats/onnx/marks.hpp"

namespace plait::onnx {
namespace {

/// The metadata in which PyTorch's exporter lists the classes of the modules around a node. With
/// `dynamo=False` it writes none, and names the node by the modules' path instead.
constexpr std::string_view classes_key = "pkg.torch.onnx.class_hierarchy";

/// A node that behaves differently in training and in evaluation.
struct ModalNode {
  const proto::Node* node = nullptr;
  /// Whether it is stored in training mode. Empty if the graph computes the flag or takes it as an
  /// input.
  std::optional<bool> trains;
  /// Whether it comes from a PyTorch module, and not from a functional call with its own mode flag.
  bool is_layer = false;

  [[nodiscard]] bool is_norm() const { return node->op() != "Dropout"; }
};

std::string_view scope_of(const proto::Node& node) {
  return std::string_view(node.name()).substr(0, node.name().rfind('/'));
}

/// Collects the evidence in a model's graphs about the mode in which it was exported.
class Survey {
 public:
  explicit Survey(const proto::Model& model) : model_(model) {
    for_each_graph(model.graph(), [&](const proto::Graph& graph) { add(graph); });
    for (ModalNode& each : nodes) {
      each.trains = stored_mode(*each.node);
      each.is_layer = is_layer(each);
    }
  }

  /// Only PyTorch exports in training mode, and its layers show whether it did.
  [[nodiscard]] bool was_exported_in_training() const {
    const auto has_layer = [&](bool is_norm, bool trains) {
      return std::ranges::any_of(nodes, [&](const ModalNode& each) {
        return each.is_layer && each.is_norm() == is_norm && each.trains == trains;
      });
    };
    if (!is_from_pytorch()) return false;
    for (const bool is_norm : {true, false}) {
      if (has_layer(is_norm, true)) return true;
      if (has_layer(is_norm, false)) return false;
    }
    // In training, F.dropout(x, p, self.training) exports the same node as F.dropout(x, p, True).
    return !suggests_evaluation_ &&
           std::ranges::all_of(nodes, [](const ModalNode& each) { return each.trains != false; });
  }

  [[nodiscard]] bool is_from_pytorch() const { return model_.producer() == "pytorch"; }

  std::vector<ModalNode> nodes;

 private:
  void add(const proto::Graph& graph) {
    for (const proto::Tensor& stored : graph.initializers()) {
      add_flag(stored.name(), stored);
      // Folded constants have such names, and an export for training must not fold constants.
      suggests_evaluation_ |= stored.name().starts_with("onnx::");
    }
    for (const proto::Node& node : graph.nodes()) {
      const std::string op = op_of(node);
      if (op == "Constant" && node.attributes_size() == 1 && node.outputs_size() == 1)
        add_flag(node.outputs(0), node.attributes(0).tensor());
      if (!is_among(op, {"Constant", "Cast", "Identity"})) ++nodes_in_scope_[scope_of(node)];
      suggests_evaluation_ |= !metadata_of(node, classes_key).empty();
      const bool has_flag = op == "Dropout" && node.inputs_size() > 2 && !node.inputs(2).empty();
      if (has_flag || (op == "BatchNormalization" && node.inputs_size() > 3))
        nodes.push_back({.node = &node, .trains = {}});
    }
  }

  void add_flag(const std::string& name, const proto::Tensor& stored) {
    if (stored.raw().size() == 1) flags_[name] = stored.raw()[0] != 0;
    if (stored.int32s_size() == 1) flags_[name] = stored.int32s(0) != 0;
  }

  [[nodiscard]] std::optional<bool> stored_mode(const proto::Node& node) const {
    if (node.op() == "Dropout") {
      const auto found = flags_.find(node.inputs(2));
      return found == flags_.end() ? std::nullopt : std::optional(found->second);
    }
    const auto mode =
        std::ranges::find(node.attributes(), "training_mode", &proto::Attribute::name);
    // Before opset 14, a node is in training mode if it outputs its statistics.
    return mode != node.attributes().end() ? mode->integer() != 0
                                           : opset_of(node, model_) < 14 && node.outputs_size() > 1;
  }

  [[nodiscard]] bool is_layer(const ModalNode& each) const {
    const proto::Node& node = *each.node;
    if (const std::string_view classes = metadata_of(node, classes_key); !classes.empty())
      return classes.find(each.is_norm() ? "BatchNorm" : "Dropout") != std::string_view::npos;
    const bool has_statistics = !each.is_norm() || node.inputs(3).ends_with("running_mean");
    // Before PyTorch 1.13, a node's name had no path.
    if (!node.name().starts_with('/')) return has_statistics || each.trains == false;
    return has_statistics && nodes_in_scope_.at(scope_of(node)) == 1;
  }

  const proto::Model& model_;
  std::unordered_map<std::string_view, bool> flags_;
  std::unordered_map<std::string_view, int> nodes_in_scope_;
  bool suggests_evaluation_ = false;
};

}  // namespace

std::unordered_set<const proto::Node*> pinned_nodes(const proto::Model& model) {
  const Survey survey(model);
  const bool training = survey.was_exported_in_training();
  std::unordered_set<const proto::Node*> pinned;
  for (const ModalNode& each : survey.nodes) {
    // Models call F.batch_norm() directly when they want frozen statistics.
    const bool is_fixed = survey.is_from_pytorch() && each.is_norm() && !each.is_layer && !training;
    if (each.trains != training || is_fixed || !metadata_of(*each.node, marks::pinned).empty())
      pinned.insert(each.node);
  }
  return pinned;
}

}  // namespace plait::onnx
