// What is slow to make for a device, such as a compiled kernel, kept from one process to the next.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace plait::gpu {

/// What `make` gives. `key` holds all that this depends on, and `shelf` names a folder of the
/// cache.
std::string cached(std::string_view shelf, std::string_view key,
                   const std::function<std::string()>& make);

std::string digest(std::string_view text);

}  // namespace plait::gpu
