// Opens the libraries by the names of the major versions that the plug-in was built against.
#include "backends/cuda/libraries/api.hpp"

#include <dlfcn.h>

#include <array>

namespace plait::cuda {
namespace {

struct LibraryInfo {
  std::string_view title;
  std::string file;
  std::string_view remedy;
};

const LibraryInfo& info_of(Library library) {
  constexpr int major = CUDA_VERSION / 1000;
  // In the order of Library.
  static const std::array<LibraryInfo, 5> libraries{{
      {"the NVIDIA driver", "libcuda.so.1", "this machine may have no NVIDIA GPU"},
      {"NVRTC", fmt::format("libnvrtc.so.{}", major), "it comes with the CUDA toolkit"},
      {"cuBLAS", fmt::format("libcublasLt.so.{}", major), "it comes with the CUDA toolkit"},
      {"cuDNN", "libcudnn.so.9", "install cuDNN 9, or add its folder to LD_LIBRARY_PATH"},
      {"NCCL", "libnccl.so.2", "install NCCL 2, or add its folder to LD_LIBRARY_PATH"},
  }};
  return libraries.at(static_cast<std::size_t>(library));
}

}  // namespace

void* find_function(Library library, const char* name) {
  const LibraryInfo& info = info_of(library);
  void* const handle = ::dlopen(info.file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) fail("cannot load {} ({}); {}", info.title, ::dlerror(), info.remedy);
  void* const function = ::dlsym(handle, name);
  if (function == nullptr) fail("{} is too old: {} lacks {}", info.title, info.file, name);
  return function;
}

std::string describe(CUresult status) {
  const char* text = nullptr;
  PLAIT_FUNCTION(driver, cuGetErrorString)(status, &text);
  return text != nullptr ? text : fmt::format("error {}", static_cast<int>(status));
}

}  // namespace plait::cuda
