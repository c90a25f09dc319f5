// A small GEMM for float64 and integers, with any strides and no epilogue.
#pragma once

#include "backends/cpu/interpreter/simd/moves.hpp"

namespace plait::cpu::simd {

/// c = a · b. The columns of c are adjacent.
struct PlainGemm {
  Block a;
  Block b;
  Block c;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

/// `dtype` is float64, or an integer of 32 or 64 bits.
void plain_gemm(DType dtype, const PlainGemm& problem);

}  // namespace plait::cpu::simd
