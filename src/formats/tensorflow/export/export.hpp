// The exporter to TensorFlow's GraphDef.
#pragma once

#include <filesystem>

#include "model/definition.hpp"
#include "plait/graph.hpp"

namespace plait::tensorflow {

/// Writes a GraphDef with variables, but without their values.
void export_graph(const Graph& graph, const std::filesystem::path& path,
                  const GraphSaveOptions& options);
/// Writes a frozen GraphDef.
void export_model(const ModelDefinition& model, const std::filesystem::path& path,
                  const SaveOptions& options);

}  // namespace plait::tensorflow
