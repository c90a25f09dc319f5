// The passes that the importer runs over a Program.
#pragma once

#include "formats/torch/program.hpp"

namespace plait::torch {

/// The program with these outputs, and without the instructions after the last of them. Each name
/// is looked up as an output, then as a module call, then as a node.
Program cut_at(Program program, const std::vector<std::string>& names);

// An export captures the module in one mode: wherever the code passed self.training, it has a
// constant. The next two decide which of those constants follow the Model's train() and eval().

/// For a program of from_torch(), which has compared both modes and marked the instructions.
void follow_marks(Program& program);

/// For a plain torch.export file, judging by the module classes and source lines that it records.
/// Returns the possible training behaviours that the file does not reveal.
std::vector<std::string> infer_modes(Program& program);

/// An export follows one path through the module's Python code. Its guards say for which sizes of
/// the inputs the module takes that path.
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
