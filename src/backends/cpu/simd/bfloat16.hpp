// Conversions between float32 and bfloat16, which round to the nearest and keep a NaN.
#pragma once

#include <cstdint>

namespace plait::cpu::simd {

void narrow(const float* source, std::uint16_t* destination, std::int64_t count);
void widen(const std::uint16_t* source, float* destination, std::int64_t count);
/// narrow(), for a matmul operand on a processor that multiplies_pairs(). It flushes subnormal
/// numbers to zero, as the multiplication would.
void make_pairs(const float* source, float* pairs, std::int64_t words);
/// Packs one element of `low` and one of `high` into each word of `pairs`.
void pair_up(const float* low, const float* high, float* pairs, std::int64_t count);

}  // namespace plait::cpu::simd
