// A Model's graph as people read it: outline.cpp names and counts its ops, ir.cpp prints them, and
// summary.cpp adds them up.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "model/definition.hpp"

namespace plait {

/// What is tried in turn for the open sizes other than the batch: two values that tell which other
/// sizes follow them. Pictures and sentences take the first, and the last are for channels.
inline constexpr std::array<std::array<std::int64_t, 2>, 5> trial_lengths{
    {{224, 256}, {32, 64}, {8, 12}, {3, 3}, {1, 1}}};

/// The graph of evaluation mode for these inputs, with its patterns raised. There is none unless
/// their shapes settle all of its own.
std::optional<Dag> settled_graph(const ModelDefinition& model,
                                 const std::vector<TensorSpec>& inputs);

/// The ops that compute something from the inputs.
Tensors layers_of(const Dag& graph);

/// An op under the name and with the settings that its users know.
struct Label {
  std::string op;
  Attributes attributes;
};
Label label_of(const Tensor& x);
/// The same, with just the settings that say something to a reader.
Label shown_label_of(const Tensor& x);

/// All but the parameters and the line of IR, which depend on the rest of the graph.
LayerInfo describe(const Tensor& x);

/// The attributes of an MLIR function that give its arguments and results their names, under `key`.
std::string name_attributes(std::string_view key, const ModelDefinition& model);

/// The line of IR of each node.
NodeMap<std::string> lines_of(const Dag& graph, const ModelDefinition& model);

}  // namespace plait
