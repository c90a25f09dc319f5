// From generated source to machine code. This needs no GPU.
#pragma once

#include <string>

namespace plait::cuda {

/// The lowest compute capability that NVRTC compiles for.
int oldest_architecture();

/// Compiles a generated program, after the dialect's prelude, for a compute capability such as 90.
std::string compile_cubin(const std::string& source, int architecture);

/// compile_cubin() through the disk cache: the folder "cuda" in $PLAIT_CACHE_DIR, else in plait's
/// XDG cache. A cache that is damaged, or cannot be written, costs only time.
std::string cached_cubin(const std::string& source, int architecture);

}  // namespace plait::cuda
