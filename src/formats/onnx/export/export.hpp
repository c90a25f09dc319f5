// The ONNX exporter.
//
//   export.cpp      chooses how unknown sizes get into the file
//   trials.cpp      learns of a graph by replaying it with numbers for those sizes
//   translate.cpp   gives each node of a graph to its row, or else to its definition
//   rows_*.cpp      what each op is in ONNX
//   draft.cpp       the ONNX graph while it is being written
//   batch.cpp       opens the batch of a graph that had to be written for fixed sizes
//   encode.cpp      names everything, and writes the file
#pragma once

#include <filesystem>

#include "model/definition.hpp"

namespace plait::onnx {

void export_model(const ModelDefinition& model, const std::filesystem::path& path,
                  const SaveOptions& options);

}  // namespace plait::onnx
