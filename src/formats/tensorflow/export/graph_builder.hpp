// A GraphDef while it is being written. Its nodes are numbered, and get their names last.
#pragma once

#include "core/graph/dag.hpp"
#include "formats/tensorflow/export/foreign.hpp"

namespace plait::tensorflow {

class GraphBuilder {
 public:
  /// Writes x and everything that it depends on, and gives x this name. Must be called within a
  /// Trace.
  void add(const std::string& name, const Tensor& x);
  /// A newline and a line for each thing that could not be written. Empty if the graph is complete.
  [[nodiscard]] std::string problems() const;
  [[nodiscard]] bool lacks_sizes() const { return lacks_sizes_; }

  /// Makes the batch size dynamic. This builder is for the first of sample_batches, and `others`
  /// are for the rest. Constants that differ between them are recomputed from the first size of
  /// `batched`. Returns false if the samples do not show how.
  bool open_batch(std::span<const GraphBuilder> others, const Tensor& batched);

  [[nodiscard]] proto::GraphDef finish() const;

 private:
  /// One output of a TfNode.
  struct TfOutput {
    std::size_t node = 0;
    int port = 0;

    bool operator==(const TfOutput&) const = default;
  };
  using TfOutputs = std::vector<TfOutput>;

  struct TfNode {
    /// Its op and its attributes. A constant has `elements` instead.
    proto::NodeDef def;
    Tensor elements{};
    TfOutputs inputs{};
    TfOutputs controls{};
    /// The name scope: the source node that it was written for.
    std::string scope{};
  };

  TfOutput write(const Tensor& x);
  TfOutputs write_node(const Tensor& x);
  TfOutputs write_body(const Dag& body, const TfOutputs& inputs, TfOutput pivot);
  TfOutputs write_branches(const Call& call, const TfOutputs& operands);
  TfOutputs write_loop(const Call& call, const TfOutputs& operands);
  TfOutput add_node(TfNode node);
  /// Adds a control-flow node on values of one dtype. Only Enter gets the pivot as a control input.
  TfOutput add_flow(std::string_view op, DType dtype, TfOutputs inputs,
                    const std::vector<TfAttribute>& tf_attributes = {});
  TfOutputs refuse(const Tensor& x);

  std::vector<TfNode> nodes_;
  /// Keyed by the id of a Dag node. A sequence has several outputs.
  std::unordered_map<std::uint64_t, TfOutputs> values_;
  /// The nodes that were given names.
  std::map<std::size_t, std::string> named_;
  /// Within a branch or a loop: a node that runs exactly when the body does, and is a control input
  /// of all the others.
  std::optional<TfOutput> pivot_;
  /// Each unsupported feature, with the first node that uses it.
  std::map<std::string, std::string> refused_;
  bool lacks_sizes_ = false;
};

}  // namespace plait::tensorflow
