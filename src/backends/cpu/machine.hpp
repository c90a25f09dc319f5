#pragma once

#include "core/tensor/backend.hpp"

namespace plait::cpu {

/// Settles which instruction set the kernels use, and describes the machine.
DeviceInfo open_machine();

}  // namespace plait::cpu
