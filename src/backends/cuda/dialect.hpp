#pragma once

#include "backends/gpu/dialect.hpp"

namespace plait::cuda {

/// The name of the kernel in every printed program.
inline constexpr const char* entry_name = "plait_kernel";

extern const gpu::Dialect dialect;

}  // namespace plait::cuda
