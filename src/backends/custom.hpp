#pragma once

#include <vector>

#include "plait/device.hpp"

namespace plait {

/// All that register_device() has added, in order.
std::vector<Device> custom_devices();

}  // namespace plait
