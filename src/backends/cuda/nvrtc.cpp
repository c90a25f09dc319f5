// NVRTC, and the disk cache before it. An entry holds a checksum, all that went into the compiler,
// and what came out, so neither damage nor a clash of file names can hand out the wrong code.
#include "backends/cuda/nvrtc.hpp"

#include <nvrtc.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "backends/cuda/api.hpp"
#include "backends/cuda/dialect.hpp"
#include "core/environment.hpp"
#include "formats/file.hpp"

#define PLAIT_NVRTC(name, ...) check(PLAIT_FUNCTION(nvrtc, name)(__VA_ARGS__), #name)

namespace plait::cuda {
namespace {

namespace fs = std::filesystem;

void check(nvrtcResult status, const char* function) {
  if (status == NVRTC_SUCCESS) return;
  fail("{} failed: {}", function, PLAIT_FUNCTION(nvrtc, nvrtcGetErrorString)(status));
}

/// Empty if the environment names no folder.
fs::path cache_folder() {
  constexpr std::array<std::pair<const char*, const char*>, 3> places{{
      {"PLAIT_CACHE_DIR", "cuda"},
      {"XDG_CACHE_HOME", "plait/cuda"},
      {"HOME", ".cache/plait/cuda"},
  }};
  for (const auto& [variable, below] : places) {
    if (const std::string_view root = environment(variable); !root.empty())
      return fs::path(root) / below;
  }
  return {};
}

std::string digest(std::string_view text) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(text));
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

int oldest_architecture() {
  int count = 0;
  PLAIT_NVRTC(nvrtcGetNumSupportedArchs, &count);
  std::vector<int> ascending(count);
  PLAIT_NVRTC(nvrtcGetSupportedArchs, ascending.data());
  return ascending.at(0);
}

std::string compile_cubin(const std::string& source, int architecture) {
  const std::string text = std::string(dialect.prelude) + source;
  nvrtcProgram program = nullptr;
  PLAIT_NVRTC(nvrtcCreateProgram, &program, text.c_str(), "plait.cu", 0, nullptr, nullptr);
  const Owned<nvrtcProgram> owner(
      program, [](nvrtcProgram handle) { PLAIT_FUNCTION(nvrtc, nvrtcDestroyProgram)(&handle); });

  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  const std::array options{target.c_str(), "--std=c++17", "--device-as-default-execution-space",
                           "--disable-warnings"};
  std::size_t size = 0;
  if (PLAIT_FUNCTION(nvrtc, nvrtcCompileProgram)(program, options.size(), options.data()) !=
      NVRTC_SUCCESS) {
    PLAIT_NVRTC(nvrtcGetProgramLogSize, program, &size);
    std::string log(size, '\0');
    PLAIT_NVRTC(nvrtcGetProgramLog, program, log.data());
    fail("NVRTC cannot compile a kernel: {}\n{}", log.c_str(), source);
  }
  PLAIT_NVRTC(nvrtcGetCUBINSize, program, &size);
  std::string cubin(size, '\0');
  PLAIT_NVRTC(nvrtcGetCUBIN, program, cubin.data());
  return cubin;
}

std::string cached_cubin(const std::string& source, int architecture) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return compile_cubin(source, architecture);
  const std::string key = fmt::format("\nCUDA {} sm_{} prelude {}\n{}\n", CUDA_VERSION,
                                      architecture, digest(dialect.prelude), source);
  const fs::path path = folder / (digest(key) + ".kernel");

  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view entry = contents.view();
  const std::string_view rest = entry.substr(std::min(entry.find('\n'), entry.size()));
  if (rest.starts_with(key) && entry.starts_with(digest(rest))) {
    return std::string(rest.substr(key.size()));
  }

  std::string cubin = compile_cubin(source, architecture);
  store(path, digest(key + cubin) + key + cubin);
  return cubin;
}

}  // namespace plait::cuda
