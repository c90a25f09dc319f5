// A GraphDef while it is being written. Its nodes are numbered, and get their names last.
#pragma once

#include "core/graph/dag.hpp"
#include "formats/tensorflow/export/foreign.hpp"

namespace plait::tensorflow {

class GraphBuilder {
 public:
  /// Writes all that x needs, and gives it this name. It must run within a Trace.
  void add(const std::string& name, const Tensor& x);
  /// A line for each thing that could not be written. Without any, the builder is whole.
  [[nodiscard]] std::vector<std::string> problems() const;
  [[nodiscard]] bool lacks_sizes() const { return lacks_sizes_; }

  /// This is the builder of the first of sample_batches, and `others` are those of the rest. It
  /// makes its constants follow the first size of `batched`, unless the samples do not show how.
  bool open_batch(std::span<const GraphBuilder> others, const Tensor& batched);

  [[nodiscard]] proto::GraphDef finish() const;

 private:
  /// An output of a step.
  struct TfOutput {
    std::size_t step = 0;
    int port = 0;

    bool operator==(const TfOutput&) const = default;
  };
  using TfOutputs = std::vector<TfOutput>;

  struct TfNode {
    /// Its op and its attributes. A constant has `elements` in the place of those.
    proto::NodeDef def;
    Tensor elements{};
    TfOutputs inputs{};
    TfOutputs controls{};
    /// The node of the source that it is part of.
    std::string scope{};
  };

  TfOutput write(const Tensor& x);
  TfOutputs write_node(const Tensor& x);
  TfOutputs write_body(const Dag& body, const TfOutputs& inputs, TfOutput pivot);
  TfOutputs write_branches(const Call& call, const TfOutputs& operands);
  TfOutputs write_loop(const Call& call, const TfOutputs& operands);
  TfOutput add_step(TfNode step);
  /// A step on values of one dtype. Those that join a branch or a loop follow no pivot.
  TfOutput add_flow(std::string_view op, DType dtype, TfOutputs inputs,
                    const std::vector<Setting>& settings = {});
  TfOutputs refuse(const Tensor& x);

  std::vector<TfNode> steps_;
  /// By the id of a node. A sequence has several.
  std::unordered_map<std::uint64_t, TfOutputs> values_;
  /// The steps that were given names.
  std::map<std::size_t, std::string> named_;
  /// Within a branch or a loop, the node that runs when that does, and that all others follow.
  std::optional<TfOutput> pivot_;
  /// What could not be written, and in which node first.
  std::map<std::string, std::string> refused_;
  bool lacks_sizes_ = false;
};

}  // namespace plait::tensorflow
