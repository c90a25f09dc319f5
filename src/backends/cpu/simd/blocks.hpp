// Kernels on weights of 4 or 8 bits, which have a scale and a zero point for each block of terms.
#pragma once

#include <cstdint>

#include "backends/cpu/simd/finish.hpp"

namespace plait::cpu::simd {

/// One panel. Each of its rows is `width` wide, and a word holds consecutive terms of one column.
struct BlockPanel {
  const std::uint32_t* words;
  const float* scales;
  /// If null, every zero point is `zero`.
  const float* zeros;
  float zero;
  std::int64_t width;
  std::int64_t blocks;
  /// The terms in a block: a multiple of 8.
  std::int64_t block;
  int bits;
};

/// Writes the panel's weights as floats.
void decode_panel(const BlockPanel& panel, float* weights);

/// The most rows that multiply_panel() takes.
inline constexpr std::int64_t most_panel_rows = 4;

/// What multiply_panel() needs of a row of `depth` floats: blocks · (block + 1) floats.
void prepare_row(const BlockPanel& panel, const float* row, std::int64_t depth, float* prepared);

/// Multiplies prepared rows by the panel, and reads each word once.
void multiply_panel(const BlockPanel& panel, const float* prepared, std::int64_t rows,
                    std::int64_t columns, const Finish& finish, float* c, std::int64_t c_step);

}  // namespace plait::cpu::simd
