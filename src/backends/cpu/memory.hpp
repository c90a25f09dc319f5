#pragma once

#include <bit>
#include <cstdint>
#include <memory>

#include "core/tensor/backend.hpp"

namespace plait::cpu {

inline constexpr std::size_t cache_line = 64;

std::shared_ptr<Storage> allocate_host(std::size_t bytes);
/// Gives freed memory back to the system.
void trim_host_memory();

/// Thread-local scratch memory, valid until the thread next calls the same function. The first is
/// for the interpreter, and the second for the kernels that call the interpreter.
std::byte* thread_registers(std::size_t bytes);
float* thread_floats(std::int64_t count);

/// Starts to bring bytes into the second-level cache. They need not exist.
inline void prefetch(const void* base, std::size_t offset, std::size_t bytes) {
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(base) + offset;
  for (std::uintptr_t line = first; line < first + bytes; line += cache_line)
    __builtin_prefetch(std::bit_cast<const void*>(line), 0, 2);
}

}  // namespace plait::cpu
