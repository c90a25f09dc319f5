// An entry holds a checksum, its key and its value, so neither damage nor a clash of file names can
// return the wrong value.
#include "backends/gpu/disk_cache.hpp"

#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/support/environment.hpp"
#include "core/support/fail.hpp"
#include "core/support/output_file.hpp"

namespace plait::gpu {
namespace {

namespace fs = std::filesystem;

/// Empty if the environment names no folder.
fs::path cache_folder() {
  constexpr std::array<std::pair<const char*, const char*>, 3> places{{
      {"PLAIT_CACHE_DIR", ""},
      {"XDG_CACHE_HOME", "plait"},
      {"HOME", ".cache/plait"},
  }};
  for (const auto& [variable, below] : places) {
    if (const std::string_view root = environment(variable); !root.empty())
      return fs::path(root) / below;
  }
  return {};
}

void store(const fs::path& path, std::string_view entry) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  try {
    replace_file(path, as_bytes(entry));
  } catch (const Error& error) {
    if (debugging()) fmt::print(stderr, "a kernel was not cached: {}\n", error.what());
  }
}

}  // namespace

std::string digest(std::string_view text) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(text));
}

std::string cached(std::string_view section, std::string_view key,
                   const std::function<std::string()>& make) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return make();
  const std::string head = fmt::format("\n{}\n{}\n", key.size(), key);
  const fs::path path = folder / section / (digest(head) + ".kernel");

  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view entry = contents.view();
  const std::string_view rest = entry.substr(std::min(entry.find('\n'), entry.size()));
  if (rest.starts_with(head) && entry.starts_with(digest(rest)))
    return std::string(rest.substr(head.size()));

  std::string value = make();
  store(path, digest(head + value) + head + value);
  return value;
}

}  // namespace plait::gpu
