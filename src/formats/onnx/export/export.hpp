// The ONNX exporter.
//
//   export.cpp      chooses how unknown sizes get into the file
//   trials.cpp      learns of a graph by replaying it with numbers for those sizes
//   training.cpp    finds out whether the model trains by another graph
//   translate.cpp   gives each node of a graph to its row, or else to its definition
//   rows_*.cpp      what each op is in ONNX
//   draft.cpp       the ONNX graph while it is being written
//   batch.cpp       opens the batch of a graph that had to be written for fixed sizes
//   encode.cpp      names everything, and writes the file
//   data_file.cpp   weights that the file cannot hold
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

}  // namespace plait::onnx
