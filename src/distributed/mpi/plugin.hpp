// The contract with the plug-in that calls MPI: see core/support/plugins.hpp.
#pragma once

#include "ops/control/exchange.hpp"

/// Initialises MPI, unless the program already has. The World lasts until the process ends.
extern "C" plait::World* plait_join_world();
