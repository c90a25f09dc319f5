#pragma once

#include "backends/gpu/program.hpp"

namespace plait::cuda {

/// The name of the kernel in every printed program.
inline constexpr const char* entry_name = "plait_kernel";

extern const gpu::Dialect& dialect;
/// It goes before every program, and defines what the dialect and the scalar table call.
extern const std::string_view prelude;

std::string_view type_of(DType dtype);

/// Nearly half of what a kernel's parameters may fill.
inline constexpr std::size_t batch_words = 2000;
/// The source of a kernel that runs several dispatches of a printed program. It takes a table with
/// the first block and the arguments of each, and their number.
std::string batched(const gpu::Program& program);

}  // namespace plait::cuda
