// Converting between 8-bit codes, the integer sums of their products, and floats.
#pragma once

#include <cstdint>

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

/// A block of sums, and what integer_product_op makes of them.
struct Sums {
  /// They are int32, unless there are no `filter_sums`.
  const float* first = nullptr;
  std::int64_t step = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  /// The sum of each filter's codes, times `a_zero`, is subtracted.
  const std::int32_t* filter_sums = nullptr;
  std::int32_t a_zero = 0;
  /// If set, each row's sum of a - a_zero, times `b_zero`, is subtracted too.
  const std::int32_t* row_sums = nullptr;
  Columns b_zero{};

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

/// Each code minus `zero`.
void centre_codes(const std::uint8_t* codes, float zero, float* results, std::int64_t count);

/// `table` has 256 entries.
void look_up(const std::uint8_t* codes, const std::uint8_t* table, std::uint8_t* results,
             std::int64_t count);

}  // namespace plait::cpu::simd
