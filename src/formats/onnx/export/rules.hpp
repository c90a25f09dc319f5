// The exporter's rules, and a node as its export rule sees it.
#pragma once

#include <limits>
#include <map>
#include <optional>

#include "core/graph/dag.hpp"
#include "core/support/names.hpp"
#include "formats/common/limits.hpp"
#include "formats/common/open_sizes.hpp"
#include "formats/onnx/export/graph_builder.hpp"
#include "model/definition.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait::onnx {

/// The stop of a slice of a shape whose rank may be unknown.
inline constexpr int past_last_axis = std::numeric_limits<int>::max();

/// Writes the nodes of one graph into a GraphBuilder.
class Translator {
 public:
  /// `graph` is the model's own, or a replay of it.
  Translator(const ModelDefinition& model, const Dag& graph);

  /// The ONNX value of `x`. Writes x and its dependencies first, if they are not written yet.
  OnnxValue write(const Tensor& x);
  /// The subgraph for a Closure, given the values of its captures.
  std::shared_ptr<Branch> write_branch(const Dag& body, std::span<const OnnxValue> captures);
  /// A placeholder for the sequence that an op with several results gives. No ONNX node reads it.
  OnnxValue bundle(OnnxValues results);
  [[nodiscard]] OnnxValue item(OnnxValue bundle, std::size_t index) const;
  /// Whether just one node of the model's graph reads `x`.
  [[nodiscard]] bool has_one_use(const Tensor& x) const;
  /// A line for each thing that could not be written. If there is none, the graph is complete.
  [[nodiscard]] std::vector<std::string> problems() const;
  [[nodiscard]] bool lacks_sizes() const { return lacks_sizes_; }

  GraphBuilder builder;

 private:
  OnnxValue write_node(const Tensor& x);
  OnnxValue write_constant(const Tensor& x);
  OnnxValue write_variable(const Tensor& variable);
  OnnxValue refuse(const std::string& what, const Origin* origin);

  NodeMap<std::string> variable_names_;
  std::unordered_set<const plait::Node*> buffers_;
  NodeMap<int> uses_;
  /// Keyed by node id, since the nodes of decompositions are freed and their addresses are reused.
  std::unordered_map<std::uint64_t, OnnxValue> values_;
  std::unordered_map<std::size_t, OnnxValues> bundles_;
  /// What could not be written, and in which nodes.
  std::map<std::string, std::vector<std::string>> refused_;
  bool lacks_sizes_ = false;
};

/// A node that is being written. Its sizes, and even its ranks, may be unknown.
class Site : public Call {
 public:
  Site(const Tensor& node, Translator& translator)
      : Call(node), builder(translator.builder), translator(translator) {}

  /// The value of input `i`.
  OnnxValue operator[](std::size_t i) const { return write(input(i)); }
  [[nodiscard]] OnnxValues operands() const;
  /// The value of any tensor that public ops have computed from the inputs.
  [[nodiscard]] OnnxValue write(const Tensor& x) const { return translator.write(x); }
  /// Writes the node's decomposition, which must not depend on sizes.
  [[nodiscard]] OnnxValue by_definition() const {
    return write(output().node().op->decompose(*this));
  }
  /// Writes the node's expansion, which must not depend on any unknown size.
  [[nodiscard]] OnnxValue by_expansion() const { return write(output().node().op->expand(*this)); }
  [[nodiscard]] OnnxValue add(std::string_view op, OnnxValues operands, Fields fields = {}) const {
    return builder.add(op, std::move(operands), std::move(fields));
  }
  /// Adds a node that has this node's attribute "axis", before the other `fields`.
  [[nodiscard]] OnnxValue add_on_axis(std::string_view op, OnnxValues operands,
                                      Fields fields = {}) const {
    fields.emplace(fields.begin(), "axis", attr<int>("axis"));
    return add(op, std::move(operands), std::move(fields));
  }
  void require_opset(std::int64_t opset) const { builder.require_opset(opset); }
  /// Records a training behaviour of the node that the file will not reproduce.
  void lose_in_training(std::string_view what) const;

  [[nodiscard]] DType dtype() const { return output().dtype(); }
  [[nodiscard]] bool is_ranked(std::size_t i) const { return input(i).node().type.ranked; }
  /// Whether an integer attribute is the value of a tensor that is only known at run time.
  [[nodiscard]] bool is_pending(std::string_view attribute) const;
  /// An integer attribute, pending or not, as an int64 vector.
  [[nodiscard]] Tensor vector(std::string_view attribute) const;
  /// The value of an integer attribute, or no value if the list is empty.
  [[nodiscard]] OnnxValue optional_list(std::string_view attribute) const;

  GraphBuilder& builder;
  Translator& translator;
};

/// A rule declines by returning no value. The node's decomposition is then written instead.
using ExportRule = OnnxValue (*)(const Site&);
/// By Op::name. Some op records share a name, and the rule tells them apart by their attributes.
using ExportRules = std::map<std::string_view, ExportRule>;

ExportRules elementwise_export_rules();
ExportRules movement_export_rules();
ExportRules indexing_export_rules();
ExportRules reduction_export_rules();
ExportRules network_export_rules();
ExportRules layer_export_rules();
ExportRules quantization_export_rules();
ExportRules control_export_rules();
ExportRules imported_export_rules();

/// For an op whose `expand` depends on ranks and attributes, but not on sizes.
inline OnnxValue expanded_by_rank(const Site& n) {
  return n.is_ranked(0) ? n.by_expansion() : OnnxValue();
}
/// For an elementwise op: the same op, computed in dtypes that ONNX and its runtimes support.
/// Undefined if the op already uses such dtypes.
Tensor on_portable_dtypes(const Site& n);
/// For an addition of a bias: the producing Conv or Gemm with the bias fused in, if that is
/// possible.
OnnxValue with_bias(const Site& n, const Tensor& bias);

/// Recognises, and writes, the mask of a dropout that is active in both modes.
bool is_dropout_mask(const plait::Node& node);
OnnxValue dropout_mask(const Site& n);

}  // namespace plait::onnx
