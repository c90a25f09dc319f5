// Kernels on weights that stay packed: codes of 4 or 8 bits, which have a scale and a zero point
// for each block of terms, or floats of 16 bits.
#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/simd/finish.hpp"

namespace plait::cpu::simd {

enum class WeightFormat : std::uint8_t { nibbles, bytes, float16, bfloat16 };

constexpr int bits_of(WeightFormat format) {
  if (format == WeightFormat::nibbles) return 4;
  return format == WeightFormat::bytes ? 8 : 16;
}

/// Whether this processor can take weights and scales in float16.
bool decodes_float16();

/// One panel. Each of its rows is `width` wide, and a word holds consecutive terms of one column.
struct BlockPanel {
  WeightFormat format = WeightFormat::bytes;
  std::int64_t blocks = 0;
  /// The terms in a block: a multiple of 8.
  std::int64_t block = 0;
  std::int64_t width = 0;
  const std::uint32_t* words = nullptr;
  /// The scales are these floats, or the float16 of these words. Floats have neither scales nor
  /// zero points.
  const float* scales = nullptr;
  const std::uint32_t* half_scales = nullptr;
  /// The zero points are these floats, or the bytes of these words, or else all are `zero`.
  const float* zeros = nullptr;
  const std::uint32_t* zero_codes = nullptr;
  float zero = 0;
};

/// Writes the weights of `count` of the panel's blocks as floats.
void decode_blocks(const BlockPanel& panel, std::int64_t first, std::int64_t count, float* weights);

/// Rows of floats that are `step` apart.
struct PanelSums {
  float* first;
  std::int64_t step;
  [[nodiscard]] float* at(std::int64_t row, std::int64_t column) const {
    return first + (row * step) + column;
  }
};

/// A kernel that multiplies rows by a panel without decoding it first.
struct DirectKernel {
  /// The floats that a prepared row takes.
  std::int64_t (*row_size)(const BlockPanel& panel);
  void (*prepare)(const BlockPanel& panel, const float* row, std::int64_t depth, float* prepared);
  /// Writes the panel's whole width, for up to `most_rows` prepared rows.
  void (*multiply)(const BlockPanel& panel, const float* prepared, std::int64_t rows,
                   PanelSums sums);
  std::int64_t most_rows;
};

/// It reads each word once, and so suits a few rows, which are bound by memory.
DirectKernel exact_kernel();
/// It rounds each block of a row to 8-bit codes. Empty if this processor would gain nothing.
std::optional<DirectKernel> rounding_kernel(WeightFormat format);

/// Applies `finish` to sums whose rows are `step` apart.
void store_sums(const float* sums, std::int64_t step, std::int64_t rows, std::int64_t columns,
                const Finish& finish, float* c, std::int64_t c_step);

}  // namespace plait::cpu::simd
