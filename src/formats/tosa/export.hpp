// The exporter to TOSA 1.0, in MLIR's generic syntax.
//
//   export.cpp       specialises the model, computes its weights, and walks its graph
//   definitions.cpp  says in plait's ops what TOSA lacks
//   ranges.cpp       refuses constants that 32 bits cannot stand for
//   rows.cpp         writes each op that is left; windows.cpp, convolution and pooling
//   function.cpp     keeps track of axis orders and constants, and prints
#pragma once

#include <filesystem>

#include "model/definition.hpp"

namespace plait::tosa {

void export_model(const ModelDefinition& model, const std::filesystem::path& path,
                  const SaveOptions& options);

}  // namespace plait::tosa
