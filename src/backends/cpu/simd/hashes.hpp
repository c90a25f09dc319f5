#pragma once

#include <cstdint>

#include "plait/dtype.hpp"

namespace plait::cpu::simd {

/// fill_with_hashes(), vectorised by the compiler. `dtype` is float32, float64 or uint64.
void fill_random(std::uint64_t key, std::int64_t first, void* values, DType dtype,
                 std::int64_t count);

}  // namespace plait::cpu::simd
