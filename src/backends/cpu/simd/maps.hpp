// The ops of the scalar table that have vector code. Bools are the floats 0 and 1.
#pragma once

#include <cstdint>
#include <string_view>

namespace plait::cpu::simd {

/// The floats in the widest vector.
inline constexpr std::int64_t most_lanes = 16;

/// Rows of adjacent floats, `step` apart.
struct Rows {
  float* data;
  std::int64_t step;
  /// For an operand of a Map: all its elements are equal, and `data` has just a vector of them.
  bool is_uniform = false;
};

using Map = void (*)(const Rows* operands, Rows result, std::int64_t rows, std::int64_t columns);

/// For the best available instruction set. Null if the op has no vector code.
Map find_map(std::string_view op_name);

void copy_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns);
/// The source's rows become the result's columns.
void transpose_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns);
/// Adds up the rows, into one.
void add_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns);
/// Fills each row with the first element of the source's.
void fill_rows(const Rows* source, Rows result, std::int64_t rows, std::int64_t columns);

}  // namespace plait::cpu::simd
