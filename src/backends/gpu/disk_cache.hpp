// A disk cache for what is slow to make for a device, such as a compiled kernel.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace plait::gpu {

/// The result of `make`, from the cache if it is there. `key` holds everything that the result
/// depends on, and `section` names a folder of the cache.
std::string cached(std::string_view section, std::string_view key,
                   const std::function<std::string()>& make);

std::string digest(std::string_view text);

}  // namespace plait::gpu
