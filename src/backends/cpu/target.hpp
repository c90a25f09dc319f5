#pragma once

#include "compiler/target.hpp"

namespace plait::cpu {

/// The CPU, which lives as long as the process.
Target& target();

}  // namespace plait::cpu
