// An export holds the module in one mode: where the code passed self.training, it has a constant.
// This decides which of those constants follow the Model's train() and eval().
#pragma once

#include "formats/torch/program.hpp"

namespace plait::torch {

/// For a program of from_torch(), which has compared both modes and marked the instructions.
void follow_marks(Program& program);

/// For a lone file, by the classes and the lines of code that it records. Gives what the module may
/// do in training that the file does not tell.
std::vector<std::string> infer_modes(Program& program);

}  // namespace plait::torch
