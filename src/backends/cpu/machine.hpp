#pragma once

#include "core/tensor/backend.hpp"

namespace plait::cpu {

/// Chooses which instruction set the kernels use, and describes the machine.
DeviceInfo open_machine();

}  // namespace plait::cpu
