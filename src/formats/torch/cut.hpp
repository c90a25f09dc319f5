// LoadOptions::outputs.
#pragma once

#include "formats/torch/program.hpp"

namespace plait::torch {

/// The program with these outputs, and without the instructions after the last of them. A name is
/// that of an output, or else of a module's call, or else of a node.
Program cut_at(Program program, const std::vector<std::string>& names);

}  // namespace plait::torch
