// Imports the nodes of a graph, or of one call of a function, into the default Graph.
#pragma once

#include "formats/common/allowance.hpp"
#include "formats/common/importing.hpp"
#include "formats/tensorflow/rule.hpp"
#include "formats/tensorflow/schedule.hpp"

namespace plait::tensorflow {

/// What all the bodies of a file share.
struct Context {
  const proto::MetaGraphDef& meta;
  std::string file_name;
  /// The memory budget for the nodes of each function call, and for constants that omit repeated
  /// elements.
  Allowance room;
  std::map<std::string_view, const proto::FunctionDef*> functions{};
  /// Handles with the same shared name refer to one variable.
  TensorMap handles{};
  UnsupportedFeatures unsupported{};
  int depth = 0;
};

/// The amount charged to Context::room for one pass over the nodes.
std::size_t cost_of(const NodeDefs& nodes);

class Body {
 public:
  /// The names of the nodes are prefixed by the current name scopes.
  Body(Context& context, const NodeDefs& nodes, TensorMap arguments = {});

  /// The output that a Reference names. For a control input, the node that has to run.
  [[nodiscard]] Tensor value(std::string_view reference) const;
  [[nodiscard]] bool has(std::string_view node) const { return schedule_.by_name.contains(node); }
  /// The first output of each node that no other one uses.
  [[nodiscard]] Tensors unused_outputs() const;

 private:
  [[nodiscard]] bool is_pivot(int i) const;
  void import_node(int i);
  Tensors translate(int i, const Operation& n);
  Tensors flow(int i, const Operation& n);
  const Tensors& results_of(std::size_t construct);
  Tensors refuse(int i, const Operation& n, const std::string& feature);

  Context& context_;
  const NodeDefs& nodes_;
  TensorMap arguments_;
  Schedule schedule_;
  std::vector<std::string> names_;
  std::vector<Tensors> outputs_;
  std::vector<bool> serves_saver_;
  std::map<std::size_t, Tensors> results_;
  /// The index of each NodeDef, keyed by the first id of the nodes that were made for it.
  std::map<std::uint64_t, int> makers_;
};

/// The outputs of a node that calls a function of the file: directly, in a branch, or in a loop.
/// Empty for any other node.
std::optional<Tensors> functional_outputs(Context& context, const Operation& n);

}  // namespace plait::tensorflow
