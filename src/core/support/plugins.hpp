// A plug-in is a shared library of its own: libplait_NAME.so, beside libplait.so. It is loaded on
// first use, and never unloaded.
#pragma once

#include <string_view>

namespace plait {

/// The address of a function of the plug-in `name`. Throws if it cannot be loaded.
void* plugin_entry(std::string_view name, const char* function);

}  // namespace plait
