// The entry point of a back end that is a plug-in: see core/support/plugins.hpp.
#pragma once

#include <memory>
#include <vector>

#include "compiler/target.hpp"

namespace plait {

using Targets = std::vector<std::unique_ptr<Target>>;

}  // namespace plait

/// Appends the plug-in's devices, the best first. If there is none, it throws an Error that says
/// why.
extern "C" void plait_open_devices(plait::Targets& devices);
