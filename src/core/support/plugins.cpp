#include "core/support/plugins.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "core/support/fail.hpp"

namespace plait {

void* plugin_entry(std::string_view name, const char* function) {
  static constexpr char landmark = 0;
  Dl_info own{};
  dladdr(&landmark, &own);
  const auto path =
      std::filesystem::path(own.dli_fname).replace_filename(fmt::format("libplait_{}.so", name));
  if (!std::filesystem::exists(path))
    fail("plait was built without it ({} is absent)", path.string());
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, function) : nullptr;
  if (entry == nullptr) fail("{}", dlerror());
  return entry;
}

}  // namespace plait
