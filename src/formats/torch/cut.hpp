// Implements LoadOptions::outputs.
#pragma once

#include "formats/torch/program.hpp"

namespace plait::torch {

/// The program with these outputs, and without the instructions after the last of them. Each name
/// is looked up as an output, then as a module call, then as a node.
Program cut_at(Program program, const std::vector<std::string>& names);

}  // namespace plait::torch
