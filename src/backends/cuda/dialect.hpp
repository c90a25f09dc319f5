#pragma once

#include "backends/gpu/program.hpp"

namespace plait::cuda {

/// The name of the kernel in every generated program.
inline constexpr const char* entry_name = "plait_kernel";

extern const gpu::Dialect& dialect;
/// Precedes every program, and defines the functions that the dialect and the scalar table call.
extern const std::string_view prelude;

std::string_view type_of(DType dtype);

/// The 64-bit words in a batched kernel's table: nearly half the limit on a kernel's parameters.
inline constexpr std::size_t batch_words = 2000;
/// The source of a kernel that runs several dispatches of a generated program. It takes a table
/// with the first block and the arguments of each, and the number of dispatches.
std::string batched(const gpu::Program& program);

}  // namespace plait::cuda
