// The exporter to TOSA 1.0, in MLIR's generic syntax.
//
// export.cpp       specialises the model, computes its weights, and walks its graph
// definitions.cpp  defines the ops that TOSA lacks in terms of other plait ops
// ranges.cpp       refuses constants that 32 bits cannot represent
// rules.cpp        writes each remaining op; windows.cpp does convolution and pooling
// function.cpp     tracks axis orders and constants, and generates the text
#pragma once

#include <filesystem>

#include "model/definition.hpp"

namespace plait::tosa {

void export_model(const ModelDefinition& model, const std::filesystem::path& path,
                  const SaveOptions& options);

}  // namespace plait::tosa
