// An export follows one path through the module's Python code. Its guards say for which sizes of
// the inputs the module takes that path.
#pragma once

#include "formats/torch/program.hpp"

namespace plait::torch {

struct Guard {
  /// A bool of rank 0.
  Tensor holds;
  /// The condition in Python syntax, with the names of the inputs.
  std::string text;
};

/// `inputs` has a value for each input of the program's block. Guards that involve an undefined
/// input are left out. The ranges of sizes are not included.
std::vector<Guard> guards_of(const Program& program, const Tensors& inputs);

}  // namespace plait::torch
