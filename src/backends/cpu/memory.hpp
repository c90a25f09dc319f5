#pragma once

#include <memory>

#include "core/tensor/backend.hpp"

namespace plait::cpu {

inline constexpr std::size_t cache_line = 64;

std::shared_ptr<Storage> allocate_host(std::size_t bytes);

/// Memory of this thread's own, which lasts until its next call of the same function. The first is
/// the interpreter's, and the second is for the kernels that call that.
std::byte* thread_registers(std::size_t bytes);
float* thread_floats(std::int64_t count);

}  // namespace plait::cpu
