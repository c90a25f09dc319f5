// The ONNX exporter.
//
//   export.cpp         chooses how dynamic sizes get into the file
//   training.cpp       finds out whether the model trains by another graph
//   translate.cpp      gives each node of a graph to its rule, or else to its decomposition
//   rules_*.cpp        what each op is in ONNX
//   graph_builder.cpp  the ONNX graph while it is being written
//   batch.cpp          makes the batch dynamic in a graph that had to be written for static sizes
//   encode.cpp         names everything, and writes the file and its external data
#pragma once

#include <cstddef>
#include <filesystem>

#include "model/definition.hpp"

namespace plait::onnx {

/// A protobuf message must be below 2 GiB. This limit leaves room for the nodes.
inline constexpr std::size_t room_for_weights = (std::size_t{1} << 31) - (std::size_t{1} << 26);

/// Weights of more than `most_inline_bytes` go to a file beside `path`.
void export_model(const ModelDefinition& model, const std::filesystem::path& path,
                  const SaveOptions& options, std::size_t most_inline_bytes = room_for_weights);

/// Whether the training graph computes something other than the main graph does in training mode,
/// or assigns a variable that the main graph reads.
bool trains_by_another_graph(const ModelDefinition& model);

}  // namespace plait::onnx
