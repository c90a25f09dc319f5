#pragma once

#include "backends/gpu/dialect.hpp"

namespace plait::cuda {

/// The name of the kernel in every printed program.
inline constexpr const char* entry_name = "plait_kernel";

extern const gpu::Dialect& dialect;
/// It goes before every program, and defines what the dialect and the scalar table call.
extern const std::string_view prelude;

}  // namespace plait::cuda
