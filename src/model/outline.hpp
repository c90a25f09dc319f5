// A Model's graph in readable form: outline.cpp names its ops and counts their FLOPs, ir.cpp prints
// them, and summary.cpp totals them.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "model/definition.hpp"

namespace plait {

/// Values to try, in order, for dynamic sizes other than the batch. Running both values of a pair
/// shows which sizes depend on them. Images and text accept the first pair; the last suit channels.
inline constexpr std::array<std::array<std::int64_t, 2>, 5> trial_lengths{
    {{224, 256}, {32, 64}, {8, 12}, {3, 3}, {1, 1}}};

/// The evaluation-mode graph, specialised for these inputs and with its patterns recognised. Empty
/// unless the input shapes determine all shapes in the graph.
std::optional<Dag> settled_graph(const ModelDefinition& model,
                                 const std::vector<TensorSpec>& inputs);

/// The ops that compute something from the inputs.
Tensors layers_of(const Dag& graph);

/// An op's name and attributes, as users know them.
struct Label {
  std::string op;
  Attributes attributes;
};
Label label_of(const Tensor& x);
/// The same, without default and internal attributes.
Label shown_label_of(const Tensor& x);

/// Fills all fields but `parameters` and `ir`, which depend on the rest of the graph.
LayerInfo describe(const Tensor& x);

/// The attributes of an MLIR function that give its arguments and results their names, under `key`.
std::string name_attributes(std::string_view key, const ModelDefinition& model);

/// The line of IR of each node.
NodeMap<std::string> lines_of(const Dag& graph, const ModelDefinition& model);

}  // namespace plait
