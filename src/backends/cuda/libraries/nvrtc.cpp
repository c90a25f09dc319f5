// NVRTC, and the disk cache in front of it.
#include "backends/cuda/libraries/nvrtc.hpp"

#include <nvrtc.h>

#include <array>
#include <vector>

#include "backends/cuda/dialect.hpp"
#include "backends/cuda/libraries/api.hpp"
#include "backends/gpu/disk_cache.hpp"

#define PLAIT_NVRTC(name, ...) check_nvrtc(PLAIT_FUNCTION(nvrtc, name)(__VA_ARGS__), #name)

namespace plait::cuda {
namespace {

void check_nvrtc(nvrtcResult status, const char* function) {
  if (status == NVRTC_SUCCESS) return;
  fail("{} failed: {}", function, PLAIT_FUNCTION(nvrtc, nvrtcGetErrorString)(status));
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
  const std::string text = std::string(prelude) + source;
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
  const std::string key = fmt::format("CUDA {} sm_{} prelude {}\n{}", CUDA_VERSION, architecture,
                                      gpu::digest(prelude), source);
  return gpu::cached("cuda", key, [&] { return compile_cubin(source, architecture); });
}

}  // namespace plait::cuda
