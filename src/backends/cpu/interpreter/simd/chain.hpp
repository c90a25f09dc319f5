// An accumulator machine for simple arithmetic, whose one register is several vectors wide. Such
// ops are faster than storing their results, so a chain of them keeps its value in the register.
#pragma once

#include <span>

#include "backends/cpu/interpreter/simd/maps.hpp"

namespace plait::cpu::simd {

/// The floats that the register holds on any instruction set.
inline constexpr std::int64_t chain_width = 8 * most_lanes;

struct Link {
  enum class Code : std::uint8_t {
    load,
    store,
    add,
    subtract,
    multiply,
    divide,
    maximum,
    minimum,
    relu_gradient,
    square,
    sqrt,
    relu,
    round,
    /// These convert from and to a matrix of uint8. What is stored must be whole and in range.
    load_bytes,
    store_bytes,
  };

  Code code;
  /// Whether the register is the second operand, and not the first.
  bool is_swapped = false;
  /// The stream that is the other operand.
  int stream = 0;
};

struct Stream {
  enum class Kind : std::uint8_t {
    /// A matrix whose columns are adjacent.
    matrix,
    /// One number for each row.
    column,
    /// Space to spill the register to.
    spill,
  };

  Kind kind;
  float* data;
  std::int64_t row_step;
  /// If set, it has a further offset for each row, `offset_step` apart.
  const std::int64_t* offsets = nullptr;
  std::int64_t offset_step = 0;
};

void run_chain(std::span<const Link> links, const Stream* streams, std::int64_t rows,
               std::int64_t columns);

}  // namespace plait::cpu::simd
