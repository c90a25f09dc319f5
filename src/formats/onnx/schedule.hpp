// Which nodes of an ONNX graph to import, in what order, and whether plait supports them.
#pragma once

#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "formats/onnx/file.hpp"

namespace plait::onnx {

using Names = std::vector<std::string_view>;

struct Schedule {
  /// In topological order, which is the file's order if the file is sorted.
  std::vector<proto::Node*> nodes;
  /// The outputs, and every name that the nodes read.
  std::unordered_set<std::string_view> used;
};

/// The nodes that `outputs` depend on. Throws for a cycle, and for a name that is defined twice or
/// never.
Schedule schedule(proto::Graph& graph, const std::vector<std::string>& outputs,
                  const Names& captures = {});

/// Throws one error that lists every op, attribute and output that the rules lack.
void require_support(const Schedule& schedule);

/// The node's inputs, and the names that its subgraphs capture.
Names names_read(const proto::Node& node);
/// The names that a nested graph takes from the graphs around it.
Names captures_of(const proto::Graph& body);
std::vector<std::string> output_names(const proto::Graph& graph);

/// An attribute's value in the syntax of Traits::attributes. Empty for lists and tensors.
std::string spelling_of(const proto::Attribute& attribute);

}  // namespace plait::onnx
