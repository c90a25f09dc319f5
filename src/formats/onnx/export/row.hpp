// What the exporter knows of an op, and a node as that op's row sees it.
#pragma once

#include <map>
#include <optional>

#include "core/graph/dag.hpp"
#include "formats/common/limits.hpp"
#include "formats/onnx/export/graph_builder.hpp"
#include "model/definition.hpp"
#include "ops/records.hpp"
#include "ops/support.hpp"

namespace plait::onnx {

/// Writes the nodes of one graph into a GraphBuilder.
class Translator {
 public:
  /// `graph` is the model's own, or a replay of it.
  Translator(const ModelDefinition& model, const Dag& graph);

  /// The value of `x`, after writing all that it needs.
  OnnxValue write(const Tensor& x);
  /// The graph of a Closure, for these values of its captures.
  std::shared_ptr<Branch> write_branch(const Dag& body, std::span<const OnnxValue> captures);
  /// A value for the sequence that an op with several results gives. No step ever reads it.
  OnnxValue bundle(OnnxValues results);
  [[nodiscard]] OnnxValue item(OnnxValue bundle, std::size_t index) const;
  /// Whether just one node of the model's graph reads `x`.
  [[nodiscard]] bool has_one_use(const Tensor& x) const;
  /// A line for each thing that could not be written. Without any, the builder is whole.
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
  /// By the id of a node, since those of definitions are freed and addresses recur.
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
  /// The value of anything that public ops have made of the inputs.
  [[nodiscard]] OnnxValue write(const Tensor& x) const { return translator.write(x); }
  /// The node by its definition, for one that looks at no sizes.
  [[nodiscard]] OnnxValue by_definition() const {
    return write(output().node().op->decompose(*this));
  }
  /// The node by its expansion, for one that looks at no size that is unknown.
  [[nodiscard]] OnnxValue by_expansion() const { return write(output().node().op->expand(*this)); }
  [[nodiscard]] OnnxValue add(std::string_view op, OnnxValues operands, Fields fields = {}) const {
    return builder.add(op, std::move(operands), std::move(fields));
  }
  void require_opset(std::int64_t opset) const { builder.opset = std::max(builder.opset, opset); }
  /// Notes what the node does in training that the file will not.
  void lose_in_training(std::string_view what) const;

  [[nodiscard]] DType dtype() const { return output().dtype(); }
  [[nodiscard]] bool is_ranked(std::size_t i) const { return input(i).node().type.ranked; }
  [[nodiscard]] bool has(std::string_view attribute) const;
  /// Whether an integer attribute is the value of a tensor that is only known at run time.
  [[nodiscard]] bool is_pending(std::string_view attribute) const;
  /// An integer attribute, pending or not, as an int64 vector.
  [[nodiscard]] Tensor vector(std::string_view attribute) const;
  /// Its value, or none if it is empty.
  [[nodiscard]] OnnxValue optional_list(std::string_view attribute) const;

  GraphBuilder& builder;
  Translator& translator;
};

struct Row {
  /// Op::name. Some records share a name, and are told apart by their attributes.
  std::string_view op;
  /// It gives no value to decline, which leaves the node to its definition.
  OnnxValue (*write)(const Site&);
};
using Rows = std::vector<Row>;

Rows elementwise_rows();
Rows movement_rows();
Rows indexing_rows();
Rows reduction_rows();
Rows network_rows();
Rows layer_rows();
Rows imported_rows();
Rows control_rows();
Rows quantization_rows();

/// For an `expand` rule that looks at ranks and attributes, but at no sizes.
inline OnnxValue expanded_by_rank(const Site& n) {
  return n.is_ranked(0) ? n.by_expansion() : OnnxValue();
}
/// For an op of the scalar table: the same op on the dtypes that ONNX and its runtimes have it for,
/// or an undefined tensor if it is that already.
Tensor on_portable_dtypes(const Site& n);
/// For a sum whose second term is a bias: the Conv or Gemm that includes it, if there is one.
OnnxValue with_bias(const Site& n, const Tensor& bias);

/// Whether the node is the mask of a dropout that drops in any mode, and that mask.
bool is_dropout_mask(const plait::Node& node);
OnnxValue dropout_mask(const Site& n);

/// x.shape[axis], as a scalar that may only be known at run time.
Tensor size_along(const Tensor& x, int axis);

}  // namespace plait::onnx
