#pragma once

#include "compiler/target.hpp"

namespace plait::cpu {

/// The CPU, which lives as long as the process.
Target& target();

/// Chooses which instruction set the kernels use, and describes the machine.
DeviceInfo open_machine();

}  // namespace plait::cpu
