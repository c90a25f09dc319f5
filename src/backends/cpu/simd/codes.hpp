// Converting between 8-bit codes, the integer sums of their products, and floats.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/cpu/simd/finish.hpp"
#include "ops/quantization/integer.hpp"

namespace plait::cpu::simd {

/// One number for each column, or one for all.
struct Columns {
  const float* values = nullptr;
  bool varies = false;

  [[nodiscard]] Columns at(std::int64_t column) const {
    return {values + (varies ? column : 0), varies};
  }
};

/// A block of sums of one panel, and what integer_product_op makes of them.
struct Sums {
  /// Its rows are whole vectors.
  std::int32_t* first = nullptr;
  std::int64_t step = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  /// The sum of each filter's codes, times `a_zero`, is subtracted.
  const std::int32_t* filter_sums = nullptr;
  std::int32_t a_zero = 0;

  Columns bias{};
  Columns scale{};
  Columns shift{};
  /// For floats, the rest of the epilogue. For codes, only its bounds count.
  Finish finish{};
  float result_zero = 0;
  /// If set, these codes are added to the result's.
  const std::uint8_t* residual = nullptr;
  std::int64_t residual_step = 0;
  ResidualSum sum{};
};

/// Writes the results as int32, float32 or uint8, in rows that are `step` elements apart.
void finish_sums(const Sums& sums, DType dtype, std::byte* results, std::int64_t step);

/// The sums of the codes of `a` that went into a block of Sums.
struct InputSums {
  const std::int32_t* first = nullptr;
  std::int64_t step = 0;
  /// Otherwise a row has one for all columns.
  bool by_column = false;
  /// What each would be if all codes were the zero point.
  std::int32_t neutral = 0;
};
/// Corrects the sums for the zero points of the filters.
void subtract_zero_points(const Sums& sums, Columns b_zero, const InputSums& inputs);

/// Makes a word of the codes at each position of four arrays.
void interleave_codes(const std::array<const std::uint8_t*, 4>& sources, std::uint8_t* words,
                      std::int64_t count);

/// The largest of the codes at each position of the arrays.
void largest_codes(std::span<const std::uint8_t* const> sources, std::uint8_t* results,
                   std::int64_t count);

/// `table` has 256 entries.
void look_up(const std::uint8_t* codes, const std::uint8_t* table, std::uint8_t* results,
             std::int64_t count);

}  // namespace plait::cpu::simd
