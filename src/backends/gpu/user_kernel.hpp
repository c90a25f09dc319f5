#pragma once

#include "backends/gpu/windows.hpp"

namespace plait::gpu {

/// Emits the launch of a run_kernel(). Each of its arguments is a whole buffer, and aligned as the
/// arena's are.
void lower_user_kernel(const Call& call, Lowering& lowering,
                       const std::function<std::unique_ptr<Launch>(const Program&)>& load,
                       const Compile& compile);

}  // namespace plait::gpu
