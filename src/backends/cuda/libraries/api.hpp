// Calling NVIDIA's libraries. None is linked: each is opened by the first call into it, so a
// machine with no GPU loads nothing, and a program pays only for the libraries that it uses.
#pragma once

#include <cuda.h>

#include <memory>
#include <string>
#include <type_traits>

#include "core/support/fail.hpp"

namespace plait::cuda {

enum class Library : std::uint8_t { driver, nvrtc, cublas, cudnn, nccl };

/// Throws, saying what to install, if the library or the function is missing.
void* find_function(Library library, const char* name);

// NVIDIA's headers rename functions by macros, so a name is expanded before it is quoted.
#define PLAIT_QUOTE(name) #name
/// The function `name` of a Library, with the type that its header declares.
#define PLAIT_FUNCTION(library, name)                                       \
  ([] {                                                                     \
    static const auto address = reinterpret_cast<decltype(&(name))>(        \
        find_function(::plait::cuda::Library::library, PLAIT_QUOTE(name))); \
    return address;                                                         \
  }())
/// Calls the driver, and throws if it fails.
#define PLAIT_CUDA(name, ...) check(PLAIT_FUNCTION(driver, name)(__VA_ARGS__), #name)

std::string describe(CUresult status);

inline void check(CUresult status, const char* function) {
  if (status != CUDA_SUCCESS) fail("{} failed on the GPU: {}", function, describe(status));
}

/// Owns a handle of one of the libraries.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

inline CUdeviceptr device_pointer(const std::byte* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace plait::cuda
