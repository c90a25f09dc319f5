#pragma once

#include <string_view>

namespace plait::cuda {

/// CUDA source, to follow definitions of the types and constants that attention_source() writes.
extern const std::string_view attention_kernel;

/// The queries, or the keys, that one block owns.
inline constexpr int attention_tile = 64;
inline constexpr unsigned attention_threads = 128;

}  // namespace plait::cuda
