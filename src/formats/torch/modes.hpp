// An export captures the module in one mode: wherever the code passed self.training, it has a
// constant. This decides which of those constants follow the Model's train() and eval().
#pragma once

#include "formats/torch/program.hpp"

namespace plait::torch {

/// For a program of from_torch(), which has compared both modes and marked the instructions.
void follow_marks(Program& program);

/// For a plain torch.export file, judging by the module classes and source lines that it records.
/// Returns the possible training behaviours that the file does not reveal.
std::vector<std::string> infer_modes(Program& program);

}  // namespace plait::torch
